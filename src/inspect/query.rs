//! From kubectl's words for objects (`deploy,svc`, `po/a`, `all`) to what one member holds.

use serde_json::Value;

use crate::api::json::text;
use crate::api::problem::closest;
use crate::member::catalogue::{Catalogue, Resource};
use crate::member::{Api, ApiError, Call, collection_path, encode, list};

const JSON: &str = "application/json";
const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io";

/// A word for one kind or several, and perhaps one object's name.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub kind: String,
    pub name: Option<String>,
}

/// Reads `KIND[,KIND…] [NAME…]` or `KIND/NAME…`.
pub fn targets(words: &[String]) -> Result<Vec<Target>, String> {
    let target = |kind: &str, name: Option<&str>| match kind.is_empty() || matches!(name, Some("" | "." | "..")) {
        true => Err("give KIND, KIND NAME or KIND/NAME, such as `deploy/web`".to_owned()),
        false => Ok(Target { kind: kind.to_lowercase(), name: name.map(Into::into) }),
    };
    if words.iter().any(|word| word.contains('/')) {
        let both = |word: &String| match word.split('/').collect::<Vec<_>>()[..] {
            [kind, name] => target(kind, Some(name)),
            _ => Err(format!("`{word}` is not KIND/NAME; give every object in that form, or none")),
        };
        return words.iter().map(both).collect();
    }
    let (kinds, names) = words.split_first().ok_or("give a kind, such as `pods`")?;
    let names: Vec<_> = if names.is_empty() { vec![None] } else { names.iter().map(|name| Some(&**name)).collect() };
    kinds.split(',').flat_map(|kind| names.iter().map(move |name| target(kind, *name))).collect()
}

#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// `None` is the namespace of each member's context, and the empty name is every namespace.
    pub namespace: Option<String>,
    pub labels: String,
    pub fields: String,
    /// A name that no object has stands for the rows of a table whose names start with it.
    pub takes_prefixes: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Objects,
    /// The server's columns, with each object's metadata.
    Table,
    TableWithObjects,
}

impl Shape {
    pub fn accept(self) -> &'static str {
        if self == Self::Objects { JSON } else { TABLE }
    }

    fn query(self) -> &'static str {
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
        let namespace = match &scope.namespace {
            _ if !resource.namespaced => String::new(),
            Some(namespace) => namespace.clone(),
            None => api.default_namespace().await?,
        };
        Ok(Self { resource, name, scope: Scope { namespace: Some(namespace), ..scope.clone() } })
    }

    pub fn namespace(&self) -> &str {
        self.scope.namespace.as_deref().unwrap_or_default()
    }

    fn collection(&self) -> String {
        collection_path(&self.resource.api_version, &encode(&self.resource.plural), self.namespace())
    }

    /// For a list or a watch. It ends in `&`.
    pub fn url(&self, shape: Shape) -> String {
        let escaped = |name: &String| name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        let by_name = self.name.iter().map(|name| format!("metadata.name={}", escaped(name)));
        let fields: Vec<_> = by_name.chain(Some(self.scope.fields.clone()).filter(|all| !all.is_empty())).collect();
        let (labels, fields) = (encode(&self.scope.labels), encode(&fields.join(",")));
        format!("{}?{}labelSelector={labels}&fieldSelector={fields}&", self.collection(), shape.query())
    }

    /// The objects, or the pages of a table. An object that does not exist is no error, as another member may have it.
    pub async fn fetch(&self, api: &Api, shape: Shape) -> Result<Vec<Value>, ApiError> {
        let is_narrowed = !self.scope.labels.is_empty() || !self.scope.fields.is_empty();
        let is_anywhere = self.resource.namespaced && self.namespace().is_empty();
        let found = match &self.name {
            // This needs only the right to `get`.
            Some(name) if !is_narrowed && !is_anywhere => {
                let path = format!("{}/{}?{}", self.collection(), encode(name), shape.query());
                match api.json(Call::get(path).accepting(shape.accept())).await {
                    Err(ApiError { code: 404, .. }) => Vec::new(),
                    other => vec![other?],
                }
            }
            _ => list(api, &self.url(shape), shape.accept(), |object| object).await?.0,
        };
        if self.scope.takes_prefixes && !found.iter().any(|page| page["rows"][0].is_object()) {
            return self.rows_by_prefix(api, shape).await;
        }
        Ok(found.into_iter().filter(Value::is_object).map(|object| self.typed(object)).collect())
    }

    async fn rows_by_prefix(&self, api: &Api, shape: Shape) -> Result<Vec<Value>, ApiError> {
        let Some(prefix) = &self.name else { return Ok(Vec::new()) };
        let narrow = |mut page: Value| {
            let fits = |row: &Value| text(&row["object"]["metadata"]["name"]).starts_with(prefix);
            page.get_mut("rows").and_then(Value::as_array_mut).into_iter().for_each(|rows| rows.retain(fits));
            page
        };
        match list(api, &Self { name: None, ..self.clone() }.url(shape), shape.accept(), narrow).await {
            // The caller may read objects by name only.
            Err(ApiError { code: 403 | 405, .. }) => Ok(Vec::new()),
            listed => Ok(listed?.0),
        }
    }

    /// The items of a built-in kind's list come without their kind.
    pub fn typed(&self, mut object: Value) -> Value {
        if text(&object["kind"]).is_empty() {
            (object["apiVersion"], object["kind"]) =
                ((*self.resource.api_version).into(), (*self.resource.kind).into());
        }
        object
    }
}

/// What a member makes of some targets.
#[derive(Default)]
pub struct Resolved {
    /// Each with the position of its target.
    pub queries: Vec<(usize, Query)>,
    /// The targets whose kind it does not serve, each with a word that it does know, if one is near.
    pub unknown: Vec<(usize, Option<String>)>,
}

pub async fn resolve(api: &Api, targets: &[Target], scope: &Scope) -> Result<Resolved, ApiError> {
    let (catalogue, mut resolved) = (Catalogue::read(api).await?, Resolved::default());
    for (position, target) in targets.iter().enumerate() {
        let resources = meant_by(&target.kind, &catalogue.resources);
        if resources.is_empty() {
            if !catalogue.unknown.is_empty() {
                let groups = Vec::from_iter(catalogue.unknown).join(", ");
                return Err(ApiError::unanswered(format!("`{}` is unknown, but {groups} did not answer", target.kind)));
            }
            let near = closest(&target.kind, catalogue.resources.iter().map(|resource| &*resource.plural));
            resolved.unknown.push((position, near.map(Into::into)));
        }
        for resource in resources {
            resolved.queries.push((position, Query::new(api, resource.clone(), target.name.clone(), scope).await?));
        }
    }
    Ok(resolved)
}

/// A full name comes before a short one, and that before a category. Among equals, the server's order decides.
fn meant_by<'a>(word: &str, resources: &'a [Resource]) -> Vec<&'a Resource> {
    let (name, qualifier) = word.split_once('.').unwrap_or((word, ""));
    let is_within = |resource: &&Resource| {
        let (group, version) = resource.api_version.split_once('/').unwrap_or(("", &resource.api_version));
        qualifier.is_empty() || qualifier == group || qualifier == format!("{version}.{group}")
    };
    let within = || resources.iter().filter(is_within);
    let by_name = within().find(|resource| resource.plural == name || resource.kind.eq_ignore_ascii_case(name));
    if let Some(found) =
        by_name.or_else(|| within().find(|resource| resource.aliases.iter().any(|alias| alias == name)))
    {
        return vec![found];
    }
    let mut members: Vec<&Resource> = Vec::new();
    for resource in resources.iter().filter(|resource| resource.categories.iter().any(|category| category == word)) {
        if !members.iter().any(|known| known.title() == resource.title()) {
            members.push(resource);
        }
    }
    members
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
