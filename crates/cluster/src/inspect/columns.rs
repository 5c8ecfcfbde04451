//! One table from the Tables of many members, whose columns differ with their versions.
//!
//! Columns are matched by their titles. Text from a member is escaped, so that it cannot control the terminal.

use std::collections::BTreeMap;

use flotilla_core::api::marks;
use flotilla_core::json::{annotation, controller, entries, items, label, number, text};
use flotilla_core::problem::printable;
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use super::template::plain;

/// The spaces between two columns.
const GAP: usize = 3;
const ABSENT: &str = "<none>";

#[derive(Clone, Copy, Default)]
pub struct TableOptions {
    pub is_wide: bool,
    pub with_namespace: bool,
    pub with_labels: bool,
    /// Whether a line of titles comes first.
    pub with_head: bool,
}

#[derive(Clone)]
struct Cell {
    title: String,
    text: String,
}

impl Cell {
    fn new(title: &str, text: impl Into<String>) -> Self {
        Self { title: title.into(), text: text.into() }
    }
}

pub struct Row {
    pub cluster: String,
    cells: Vec<Cell>,
    /// The object, or only its metadata.
    pub object: Value,
}

/// The title of each column by position, with `None` for a column that is not shown.
///
/// Returns `None` if the table defines no columns, as in each event of a watch but the first.
pub fn titles(table: &Value, options: TableOptions) -> Option<Vec<Option<String>>> {
    let definitions = items(&table["columnDefinitions"]);
    if definitions.is_empty() {
        return None;
    }
    let title = |column: &Value| {
        let is_shown = options.is_wide || number(&column["priority"]) == 0;
        if is_shown { Some(text(&column["name"]).to_uppercase()) } else { None }
    };
    Some(definitions.iter().map(title).collect())
}

pub fn rows(cluster: &str, titles: &[Option<String>], table: &Value) -> Vec<Row> {
    items(&table["rows"]).iter().map(|row| Row::new(cluster, titles, row)).collect()
}

impl Row {
    fn new(cluster: &str, titles: &[Option<String>], row: &Value) -> Self {
        let mut cells = Vec::new();
        for (title, value) in titles.iter().zip(items(&row["cells"])) {
            if let Some(title) = title {
                let text = if value.is_null() { String::new() } else { plain(value) };
                cells.push(Cell::new(title, text));
            }
        }
        Self { cluster: cluster.into(), cells, object: row["object"].clone() }
    }

    /// Puts the kind before the name, for a listing of several kinds.
    pub fn with_kind(mut self, kind: &str) -> Self {
        if let Some(name) = self.cells.iter_mut().find(|cell| cell.title == "NAME") {
            name.text = format!("{kind}/{}", name.text);
        }
        self
    }

    /// The server's cells, with Flotilla's own among them.
    fn all_cells(&self, fleet: &str, options: TableOptions) -> Vec<Cell> {
        let mut cells = self.cells.clone();
        let starts_with_name = cells.first().is_some_and(|cell| cell.title == "NAME");
        let cluster_position = if starts_with_name { 1 } else { 0 };
        cells.insert(cluster_position, Cell::new("CLUSTER", &self.cluster));
        if options.with_namespace
            && let Some(namespace) = self.object["metadata"]["namespace"].as_str()
        {
            cells.insert(0, Cell::new("NAMESPACE", namespace));
        }
        cells.push(Cell::new("ADOPTION", self.adoption(fleet)));
        if options.with_labels {
            cells.push(Cell::new("LABELS", self.labels()));
        }
        cells
    }

    /// `-` if another object controls this one, `Y` if this fleet manages it, and `N` otherwise.
    fn adoption(&self, fleet: &str) -> &'static str {
        if controller(&self.object).is_some() {
            return "-";
        }
        let has_our_label = label(&self.object, marks::FLEET) == Some(fleet);
        let is_applied = annotation(&self.object, marks::DIGEST).is_some();
        if has_our_label && is_applied { "Y" } else { "N" }
    }

    fn labels(&self) -> String {
        let labels: Vec<_> =
            entries(&self.object["metadata"]["labels"]).map(|(key, value)| format!("{key}={}", text(value))).collect();
        if labels.is_empty() { ABSENT.into() } else { labels.join(",") }
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct ColumnKey {
    title: String,
    /// How many earlier columns of the row have the same title.
    occurrence: usize,
}

struct Column {
    key: ColumnKey,
    width: usize,
}

/// The printable text of one line, by column.
type Line = BTreeMap<ColumnKey, String>;

/// Lays rows out, and keeps its columns from one batch to the next, as a watch needs.
pub struct Layout {
    fleet: String,
    options: TableOptions,
    columns: Vec<Column>,
}

impl Layout {
    pub fn new(fleet: &str, options: TableOptions) -> Self {
        Self { fleet: fleet.into(), options, columns: Vec::new() }
    }

    /// The text of a batch of rows. The titles come first whenever the batch adds a column.
    pub fn lines(&mut self, rows: &[Row]) -> String {
        let columns_before = self.columns.len();
        let lines: Vec<Line> = rows.iter().map(|row| self.fit(row)).collect();
        let mut output = String::new();
        if self.options.with_head && self.columns.len() > columns_before {
            let titles = self.columns.iter().map(|column| (column.key.clone(), printable(&column.key.title))).collect();
            output += &self.format(&titles);
        }
        for line in &lines {
            output += &self.format(line);
        }
        output
    }

    /// Widens the columns for a row. A new column goes after the one that it follows in that row.
    fn fit(&mut self, row: &Row) -> Line {
        let mut line = Line::new();
        let mut next_position = 0;
        for Cell { title, text } in row.all_cells(&self.fleet, self.options) {
            let occurrence = line.keys().filter(|key| key.title == title).count();
            let key = ColumnKey { title, occurrence };
            let position = match self.columns.iter().position(|column| column.key == key) {
                Some(position) => position,
                None => {
                    self.columns.insert(next_position, Column { key: key.clone(), width: key.title.width() });
                    next_position
                }
            };
            let text = printable(&text);
            let column = &mut self.columns[position];
            column.width = column.width.max(text.width());
            line.insert(key, text);
            next_position = position + 1;
        }
        line
    }

    fn format(&self, line: &Line) -> String {
        let mut output = String::new();
        for column in &self.columns {
            let text = line.get(&column.key).map_or(ABSENT, String::as_str);
            let padding = (column.width + GAP).saturating_sub(text.width()).max(1);
            output += text;
            output += &" ".repeat(padding);
        }
        format!("{}\n", output.trim_end())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn members_with_different_columns_share_one_table() {
        let options = TableOptions { with_head: true, ..TableOptions::default() };
        let of = |cluster, names: &[&str], cells: Value| {
            let columns: Vec<_> =
                names.iter().map(|name| json!({"name": name, "priority": u8::from(*name == "Wide")})).collect();
            let table = json!({"columnDefinitions": columns, "rows": [{"cells": cells}]});
            rows(cluster, &titles(&table, options).unwrap(), &table).remove(0)
        };
        let old = || of("old", &["Name", "Age", "Wide"], json!(["a\u{1b}", "1d", "x"]));
        let mut layout = Layout::new("fleet", options);
        assert_eq!(
            layout.lines(&[old(), of("new", &["Name", "Status", "Age"], json!(["b", 7, "2d"]))]),
            "NAME      CLUSTER   STATUS   AGE   ADOPTION\n\
             a\\u{1b}   old       <none>   1d    N\n\
             b         new       7        2d    N\n"
        );
        assert_eq!(layout.lines(&[old()]), "a\\u{1b}   old       <none>   1d    N\n");
    }

    #[test]
    fn wide_characters_keep_the_columns_aligned() {
        let table = json!({"rows": [{"cells": ["日本"]}, {"cells": ["abcde"]}]});
        let rows = rows("eu", &[Some("NAME".into())], &table);
        let lines = Layout::new("fleet", TableOptions::default()).lines(&rows);
        assert_eq!(lines, "日本    eu        N\nabcde   eu        N\n");
    }
}
