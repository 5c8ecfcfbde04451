//! From kubectl's words for objects (`deploy,svc`, `po/a`, `all`) to what one member holds.
//!
//! [`targets`] parses the words, [`resolve`] matches them with a member's discovery, and each [`Query`] that results
//! fetches objects or a Table. An object or a kind that a member lacks is no error, since another member may have it.

use flotilla_core::json::text;
use flotilla_core::problem::closest;
use serde_json::Value;

use crate::client::catalogue::{Catalogue, Resource};
use crate::client::{Api, ApiError, Call, collection_path, encode, list};

const JSON: &str = "application/json";
const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io";

/// A word for one kind or several, and perhaps one object's name.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub kind: String,
    pub name: Option<String>,
}

impl Target {
    fn new(kind: &str, name: Option<&str>) -> Result<Self, String> {
        if kind.is_empty() || matches!(name, Some("" | "." | "..")) {
            return Err("give KIND, KIND NAME or KIND/NAME, such as `deploy/web`".into());
        }
        Ok(Self { kind: kind.to_lowercase(), name: name.map(Into::into) })
    }

    fn from_kind_and_name(word: &str) -> Result<Self, String> {
        match word.split_once('/') {
            Some((kind, name)) if !name.contains('/') => Self::new(kind, Some(name)),
            _ => Err(format!("`{word}` is not KIND/NAME; give every object in that form, or none")),
        }
    }
}

/// Reads `KIND[,KIND…] [NAME…]` or `KIND/NAME…`.
pub fn targets(words: &[String]) -> Result<Vec<Target>, String> {
    if words.iter().any(|word| word.contains('/')) {
        return words.iter().map(|word| Target::from_kind_and_name(word)).collect();
    }
    let (kinds, names) = words.split_first().ok_or("give a kind, such as `pods`")?;
    let mut targets = Vec::new();
    for kind in kinds.split(',') {
        if names.is_empty() {
            targets.push(Target::new(kind, None)?);
        }
        for name in names {
            targets.push(Target::new(kind, Some(name))?);
        }
    }
    Ok(targets)
}

/// Where to look, and which objects to take.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// `None` is the namespace of each member's context, and the empty name is every namespace.
    pub namespace: Option<String>,
    /// A label selector, which may be empty.
    pub labels: String,
    /// A field selector, which may be empty.
    pub fields: String,
    /// A name that no object has stands for the rows of a table whose names start with it.
    pub takes_prefixes: bool,
}

/// The form that the server is asked to answer in.
#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Objects,
    /// The server's columns, with each object's metadata.
    Table,
    /// The server's columns, with each whole object.
    TableWithObjects,
}

impl Shape {
    pub fn accept(self) -> &'static str {
        if self == Self::Objects { JSON } else { TABLE }
    }

    fn parameters(self) -> &'static str {
        if self == Self::TableWithObjects { "includeObject=Object&" } else { "" }
    }
}

/// One target, as one member understands it.
#[derive(Clone)]
pub struct Query {
    pub resource: Resource,
    pub name: Option<String>,
    scope: Scope,
}

impl Query {
    pub async fn new(api: &Api, resource: Resource, name: Option<String>, scope: &Scope) -> Result<Self, ApiError> {
        let namespace = if !resource.namespaced {
            String::new()
        } else if let Some(namespace) = &scope.namespace {
            namespace.clone()
        } else {
            api.default_namespace().await?
        };
        Ok(Self { resource, name, scope: Scope { namespace: Some(namespace), ..scope.clone() } })
    }

    /// Empty for every namespace, and for a kind that has none.
    pub fn namespace(&self) -> &str {
        self.scope.namespace.as_deref().unwrap_or_default()
    }

    /// The URL to list or watch, which ends in `&`.
    pub fn url(&self, shape: Shape) -> String {
        let labels = encode(&self.scope.labels);
        let fields = encode(&self.field_selector());
        format!("{}?{}labelSelector={labels}&fieldSelector={fields}&", self.collection(), shape.parameters())
    }

    /// The objects, or the pages of a table.
    pub async fn fetch(&self, api: &Api, shape: Shape) -> Result<Vec<Value>, ApiError> {
        let has_selector = !self.scope.labels.is_empty() || !self.scope.fields.is_empty();
        let spans_namespaces = self.resource.namespaced && self.namespace().is_empty();
        let found = match &self.name {
            Some(name) if !has_selector && !spans_namespaces => self.get(api, name, shape).await?,
            _ => list(api, &self.url(shape), shape.accept(), |object| object).await?.0,
        };
        let has_rows = found.iter().any(|page| page["rows"][0].is_object());
        if self.scope.takes_prefixes && !has_rows {
            return self.rows_by_prefix(api, shape).await;
        }
        Ok(found.into_iter().filter(Value::is_object).map(|object| self.typed(object)).collect())
    }

    /// Adds `apiVersion` and `kind`, which the items of a built-in kind's list lack.
    pub fn typed(&self, mut object: Value) -> Value {
        if text(&object["kind"]).is_empty() {
            object["apiVersion"] = self.resource.api_version.as_str().into();
            object["kind"] = self.resource.kind.as_str().into();
        }
        object
    }

    fn collection(&self) -> String {
        collection_path(&self.resource.api_version, &encode(&self.resource.plural), self.namespace())
    }

    fn field_selector(&self) -> String {
        let mut terms = Vec::new();
        if let Some(name) = &self.name {
            let escaped = name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
            terms.push(format!("metadata.name={escaped}"));
        }
        if !self.scope.fields.is_empty() {
            terms.push(self.scope.fields.clone());
        }
        terms.join(",")
    }

    /// One object or none. Unlike a list, this needs only the permission to `get`.
    async fn get(&self, api: &Api, name: &str, shape: Shape) -> Result<Vec<Value>, ApiError> {
        let path = format!("{}/{}?{}", self.collection(), encode(name), shape.parameters());
        match api.json(Call::get(path).accepting(shape.accept())).await {
            Ok(object) => Ok(vec![object]),
            Err(ApiError { code: 404, .. }) => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    async fn rows_by_prefix(&self, api: &Api, shape: Shape) -> Result<Vec<Value>, ApiError> {
        let Some(prefix) = &self.name else { return Ok(Vec::new()) };
        let keep_matching_rows = |mut page: Value| {
            if let Some(Value::Array(rows)) = page.get_mut("rows") {
                rows.retain(|row| text(&row["object"]["metadata"]["name"]).starts_with(prefix));
            }
            page
        };
        let unnamed = Self { name: None, ..self.clone() };
        match list(api, &unnamed.url(shape), shape.accept(), keep_matching_rows).await {
            Ok((pages, _)) => Ok(pages),
            // The caller may read objects by name only.
            Err(ApiError { code: 403 | 405, .. }) => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }
}

/// What a member makes of some targets.
#[derive(Default)]
pub struct Resolved {
    /// Each with the position of its target.
    pub queries: Vec<(usize, Query)>,
    /// The positions of the targets whose kind the member does not serve, each with a similar kind if there is one.
    pub unknown: Vec<(usize, Option<String>)>,
}

pub async fn resolve(api: &Api, targets: &[Target], scope: &Scope) -> Result<Resolved, ApiError> {
    let catalogue = Catalogue::read(api).await?;
    let mut resolved = Resolved::default();
    for (position, target) in targets.iter().enumerate() {
        let resources = meant_by(&target.kind, &catalogue.resources);
        if resources.is_empty() {
            // The kind may be in a group that did not answer.
            if !catalogue.unknown.is_empty() {
                let groups = Vec::from_iter(catalogue.unknown).join(", ");
                return Err(ApiError::unanswered(format!("`{}` is unknown, but {groups} did not answer", target.kind)));
            }
            let similar = closest(&target.kind, catalogue.resources.iter().map(|resource| resource.plural.as_str()));
            resolved.unknown.push((position, similar.map(Into::into)));
        }
        for resource in resources {
            let query = Query::new(api, resource.clone(), target.name.clone(), scope).await?;
            resolved.queries.push((position, query));
        }
    }
    Ok(resolved)
}

/// A full name comes before a short one, and that before a category. Among equals, the server's order decides.
fn meant_by<'a>(word: &str, resources: &'a [Resource]) -> Vec<&'a Resource> {
    let (name, qualifier) = word.split_once('.').unwrap_or((word, ""));
    let candidates = || resources.iter().filter(|resource| fits_qualifier(resource, qualifier));
    let has_name = |resource: &&Resource| resource.plural == name || resource.kind.eq_ignore_ascii_case(name);
    let has_alias = |resource: &&Resource| resource.aliases.iter().any(|alias| alias == name);
    match candidates().find(has_name).or_else(|| candidates().find(has_alias)) {
        Some(resource) => vec![resource],
        None => in_category(word, resources),
    }
}

/// The qualifier is what follows the first dot of a word: nothing, `GROUP` or `VERSION.GROUP`.
fn fits_qualifier(resource: &Resource, qualifier: &str) -> bool {
    let (group, version) = resource.api_version.split_once('/').unwrap_or(("", &resource.api_version));
    qualifier.is_empty() || qualifier == group || qualifier == format!("{version}.{group}")
}

/// Each kind once, in its preferred version.
fn in_category<'a>(category: &str, resources: &'a [Resource]) -> Vec<&'a Resource> {
    let mut found: Vec<&Resource> = Vec::new();
    for resource in resources {
        let is_in_category = resource.categories.iter().any(|own| own == category);
        if is_in_category && !found.iter().any(|earlier| earlier.title() == resource.title()) {
            found.push(resource);
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_read_as_kubectl_reads_them() {
        let read = |line: &str| {
            let found = targets(&line.split(' ').map(Into::into).collect::<Vec<_>>())?;
            let shown = found.into_iter().map(|target| format!("{}:{}", target.kind, target.name.unwrap_or_default()));
            Ok::<_, String>(shown.collect::<Vec<_>>().join(" "))
        };
        assert_eq!(read("Deploy,svc").unwrap(), "deploy: svc:");
        assert_eq!(read("po,cm a b").unwrap(), "po:a po:b cm:a cm:b");
        assert_eq!(read("po/a cm/b").unwrap(), "po:a cm:b");
        for wrong in ["po/a b", "po/", "/a", "po/a/log", "po,", "po ..", "po/."] {
            assert!(read(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_word_means_the_first_kind_that_it_fits_best() {
        let resource = |api_version: &str, kind: &str, alias: &str| Resource {
            api_version: api_version.into(),
            kind: kind.into(),
            plural: kind.to_lowercase() + "s",
            aliases: vec![alias.into()],
            categories: vec!["all".into()],
            ..Resource::default()
        };
        let served = [
            resource("v1", "Event", "job"),
            resource("events.k8s.io/v1", "Event", "ev"),
            resource("batch/v2", "Job", "j"),
            resource("batch/v1", "Job", "j"),
        ];
        let meant = |word| meant_by(word, &served).iter().map(|found| &*found.api_version).collect::<Vec<_>>();
        assert_eq!(meant("events"), ["v1"]);
        assert_eq!(meant("event.events.k8s.io"), ["events.k8s.io/v1"]);
        assert_eq!(meant("job"), ["batch/v2"]);
        assert_eq!(meant("j.v1.batch"), ["batch/v1"]);
        assert_eq!(meant("all"), ["v1", "events.k8s.io/v1", "batch/v2"]);
        assert!(meant("jobs.apps").is_empty());
    }
}
