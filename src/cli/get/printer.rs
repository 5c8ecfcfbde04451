//! kubectl's output formats, for objects from many members.

use std::collections::BTreeSet;
use std::str::FromStr;

use serde_json::{Value, json};

use super::{Args, Found};
use crate::api::json::{items, map_at, remove_key, text};
use crate::api::marks;
use crate::api::problem::printable;
use crate::cli::output::say;
use crate::inspect::columns::{Layout, Look, Row, rows, titles};
use crate::inspect::query::{Shape, Target};
use crate::inspect::template::{Path, Template};
use crate::load::yaml;
use crate::member::catalogue::Resource;

#[derive(Clone)]
pub enum Format {
    Wide,
    Yaml,
    Json,
    Name,
    JsonPath(Template),
}

impl FromStr for Format {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        Ok(match word {
            "wide" => Self::Wide,
            "yaml" => Self::Yaml,
            "json" => Self::Json,
            "name" => Self::Name,
            _ => Self::JsonPath(
                word.strip_prefix("jsonpath=").ok_or("use wide, yaml, json, name or jsonpath=TEMPLATE")?.parse()?,
            ),
        })
    }
}

pub struct Printer {
    format: Option<Format>,
    sort_by: Option<Path>,
    pub look: Look,
    fleet: String,
    keeps_managed_fields: bool,
    /// One object was named, so a template is for that object and not for a list.
    is_single: bool,
}

impl Printer {
    pub fn new(args: &Args, targets: &[Target], fleet: &str) -> Self {
        let look = Look {
            is_wide: matches!(args.output, Some(Format::Wide)),
            with_namespace: args.filters.all_namespaces,
            with_labels: args.show_labels,
            with_head: !args.no_headers,
        };
        Self {
            format: args.output.clone(),
            sort_by: args.sort_by.clone(),
            look,
            fleet: fleet.into(),
            keeps_managed_fields: args.show_managed_fields,
            is_single: matches!(targets, [Target { name: Some(_), .. }]),
        }
    }

    pub fn shape(&self) -> Shape {
        match self.format {
            None | Some(Format::Wide) if self.sort_by.is_some() => Shape::TableWithObjects,
            None | Some(Format::Wide) => Shape::Table,
            _ => Shape::Objects,
        }
    }

    pub fn layout(&self) -> Layout {
        Layout::new(&self.fleet, self.look)
    }

    pub fn sort<T>(&self, all: &mut [T], object: impl Fn(&T) -> &Value) {
        self.check_sort_field(all.iter().map(&object));
        self.order(all, object);
    }

    fn check_sort_field<'a>(&self, objects: impl Iterator<Item = &'a Value>) {
        let (Some(path), mut objects) = (&self.sort_by, objects.peekable()) else { return };
        if objects.peek().is_some() && objects.all(|object| path.find(object).is_empty()) {
            say("warning: no object has the field that --sort-by names; check it against `-o yaml`");
        }
    }

    fn order<T>(&self, all: &mut [T], object: impl Fn(&T) -> &Value) {
        if let Some(path) = &self.sort_by {
            all.sort_by_cached_key(|item| path.sort_key(object(item)));
        }
    }

    pub fn listing(&mut self, found: &[Found]) -> String {
        if self.shape() == Shape::Objects {
            let marked = |found: &Found| -> Vec<Value> {
                found.values.iter().map(|object| self.marked(object.clone(), &found.api.cluster.name)).collect()
            };
            return self.objects(found.iter().flat_map(marked).collect());
        }
        let pages = found.iter().flat_map(|found| &found.values);
        self.check_sort_field(pages.flat_map(|page| items(&page["rows"])).map(|row| &row["object"]));
        let mut kinds: Vec<String> = Vec::new();
        for title in found.iter().map(|found| found.query.resource.title()) {
            kinds.extend(Some(title).filter(|title| !kinds.contains(title)));
        }
        let table = |kind: &String| {
            let mut all: Vec<Row> = Vec::new();
            for found in found.iter().filter(|found| found.query.resource.title() == *kind) {
                for page in &found.values {
                    all.extend(rows(&found.api.cluster.name, &titles(page, self.look).unwrap_or_default(), page));
                }
            }
            if kinds.len() > 1 {
                all = all.into_iter().map(|row| row.with_kind(kind)).collect();
            }
            self.order(&mut all, |row| &row.object);
            self.layout().lines(&all)
        };
        kinds.iter().map(table).filter(|table| !table.is_empty()).collect::<Vec<_>>().join("\n")
    }

    /// Says which cluster an object is from.
    pub fn marked(&self, mut object: Value, cluster: &str) -> Value {
        if !self.keeps_managed_fields {
            remove_key(&mut object, "/metadata", "managedFields");
        }
        map_at(&mut object, &["metadata", "annotations"]).insert(marks::CLUSTER.into(), cluster.into());
        object
    }

    pub fn objects(&self, mut objects: Vec<Value>) -> String {
        self.sort(&mut objects, |object| object);
        let mut seen = BTreeSet::new();
        match &self.format {
            Some(Format::Name) => {
                objects.iter().map(|object| self.one(object)).filter(|name| seen.insert(name.clone())).collect()
            }
            Some(Format::JsonPath(_)) if self.is_single => {
                objects.iter().map(|object| self.one(object)).collect::<Vec<_>>().join("\n")
            }
            _ => self.one(&json!({"apiVersion": "v1", "kind": "List", "items": objects})),
        }
    }

    pub fn one(&self, object: &Value) -> String {
        match &self.format {
            Some(Format::JsonPath(template)) => template.render(object),
            Some(Format::Name) => {
                let [api_version, kind] = ["apiVersion", "kind"].map(|field| text(&object[field]).to_owned());
                let title = Resource { api_version, kind, ..Resource::default() }.title();
                printable(&format!("{title}/{}", text(&object["metadata"]["name"]))) + "\n"
            }
            Some(Format::Yaml) => yaml::write(object),
            _ => format!("{object:#}\n"),
        }
    }

    /// One object of a stream.
    pub fn next(&self, object: &Value) -> String {
        let (start, text) = (if matches!(self.format, Some(Format::Yaml)) { "---\n" } else { "" }, self.one(object));
        format!("{start}{text}{}", if text.ends_with('\n') { "" } else { "\n" })
    }
}
