//! kubectl's output formats, for objects from many members.

use std::collections::BTreeSet;

use flotilla_cluster::client::catalogue::Resource;
use flotilla_cluster::inspect::columns::{Layout, Row, TableOptions, rows, titles};
use flotilla_cluster::inspect::query::{Shape, Target};
use flotilla_cluster::inspect::template::Path;
use flotilla_core::api::marks;
use flotilla_core::json::{items, map_at, remove_key, text};
use flotilla_core::problem::printable;
use flotilla_core::yaml;
use serde_json::{Value, json};

use super::args::{Args, Format};
use crate::cli::lookup::Found;
use crate::cli::output::say;

pub struct Printer {
    format: Option<Format>,
    sort_by: Option<Path>,
    pub options: TableOptions,
    fleet: String,
    keeps_managed_fields: bool,
    /// One object was named, so a template is for that object and not for a list.
    is_single: bool,
}

impl Printer {
    pub fn new(args: &Args, targets: &[Target]) -> Self {
        let options = TableOptions {
            is_wide: matches!(args.output, Some(Format::Wide)),
            with_namespace: args.filters.all_namespaces,
            with_labels: args.show_labels,
            with_head: !args.no_headers,
        };
        Self {
            format: args.output.clone(),
            sort_by: args.sort_by.clone(),
            options,
            fleet: args.members.reader.fleet.id().into(),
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
        Layout::new(&self.fleet, self.options)
    }

    pub fn sort<T>(&self, all: &mut [T], object: impl Fn(&T) -> &Value) {
        self.warn_of_absent_sort_field(all.iter().map(&object));
        self.sort_quietly(all, object);
    }

    fn warn_of_absent_sort_field<'a>(&self, objects: impl Iterator<Item = &'a Value>) {
        let Some(path) = &self.sort_by else { return };
        let mut objects = objects.peekable();
        if objects.peek().is_some() && objects.all(|object| path.find(object).is_empty()) {
            say("warning: no object has the field that --sort-by names; check it against `-o yaml`");
        }
    }

    fn sort_quietly<T>(&self, all: &mut [T], object: impl Fn(&T) -> &Value) {
        if let Some(path) = &self.sort_by {
            all.sort_by_cached_key(|item| path.sort_key(object(item)));
        }
    }

    pub fn listing(&self, found: &[Found]) -> String {
        if self.shape() != Shape::Objects {
            return self.tables(found);
        }
        let mut objects = Vec::new();
        for found in found {
            for object in &found.values {
                objects.push(self.with_cluster(object.clone(), &found.api.cluster.name));
            }
        }
        self.object_list(objects)
    }

    /// One table for each kind, in the order that the kinds were found.
    fn tables(&self, found: &[Found]) -> String {
        let pages = found.iter().flat_map(|found| &found.values);
        self.warn_of_absent_sort_field(pages.flat_map(|page| items(&page["rows"])).map(|row| &row["object"]));
        let mut kinds: Vec<String> = Vec::new();
        for kind in found.iter().map(|found| found.query.resource.title()) {
            if !kinds.contains(&kind) {
                kinds.push(kind);
            }
        }
        let mut tables = Vec::new();
        for kind in &kinds {
            let mut rows = self.rows_of_kind(kind, found);
            if kinds.len() > 1 {
                rows = rows.into_iter().map(|row| row.with_kind(kind)).collect();
            }
            self.sort_quietly(&mut rows, |row| &row.object);
            tables.push(self.layout().lines(&rows));
        }
        tables.retain(|table| !table.is_empty());
        tables.join("\n")
    }

    fn rows_of_kind(&self, kind: &str, found: &[Found]) -> Vec<Row> {
        let mut all = Vec::new();
        for found in found.iter().filter(|found| found.query.resource.title() == kind) {
            for page in &found.values {
                all.extend(rows(&found.api.cluster.name, &titles(page, self.options).unwrap_or_default(), page));
            }
        }
        all
    }

    /// The object as it is printed, with an annotation that says which cluster it is from.
    pub fn with_cluster(&self, mut object: Value, cluster: &str) -> Value {
        if !self.keeps_managed_fields {
            remove_key(&mut object, "/metadata", "managedFields");
        }
        map_at(&mut object, &["metadata", "annotations"]).insert(marks::CLUSTER.into(), cluster.into());
        object
    }

    pub fn object_list(&self, mut objects: Vec<Value>) -> String {
        self.sort(&mut objects, |object| object);
        let mut seen = BTreeSet::new();
        match &self.format {
            Some(Format::Name) => {
                objects.iter().map(|object| self.object_text(object)).filter(|name| seen.insert(name.clone())).collect()
            }
            Some(Format::JsonPath(_)) if self.is_single => {
                objects.iter().map(|object| self.object_text(object)).collect::<Vec<_>>().join("\n")
            }
            _ => self.object_text(&json!({"apiVersion": "v1", "kind": "List", "items": objects})),
        }
    }

    fn object_text(&self, object: &Value) -> String {
        match &self.format {
            Some(Format::JsonPath(template)) => template.render(object),
            Some(Format::Name) => {
                let api_version = text(&object["apiVersion"]).to_owned();
                let kind = text(&object["kind"]).to_owned();
                let title = Resource { api_version, kind, ..Resource::default() }.title();
                printable(&format!("{title}/{}", text(&object["metadata"]["name"]))) + "\n"
            }
            Some(Format::Yaml) => yaml::write(object),
            _ => format!("{object:#}\n"),
        }
    }

    /// One object of a watch, ending in a line break.
    pub fn stream_item(&self, object: &Value) -> String {
        let separator = if matches!(self.format, Some(Format::Yaml)) { "---\n" } else { "" };
        let text = self.object_text(object);
        let ending = if text.ends_with('\n') { "" } else { "\n" };
        format!("{separator}{text}{ending}")
    }
}
