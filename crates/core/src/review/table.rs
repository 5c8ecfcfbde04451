//! Plain tables for the terminal.

use unicode_width::UnicodeWidthStr;

use crate::problem::printable;

const COLUMN_GAP: usize = 2;

/// Left-aligned columns, each row on a line of its own. Cells are escaped, and measured as a terminal shows them.
pub fn table(indent: &str, rows: &[Vec<String>]) -> String {
    let rows: Vec<Vec<_>> = rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
    let column_count = rows.iter().map(Vec::len).max().unwrap_or(0);
    let width_of = |column| rows.iter().filter_map(|row| row.get(column)).map(|cell: &String| cell.width()).max();
    let widths: Vec<_> = (0..column_count).map(|column| width_of(column).unwrap_or(0)).collect();
    let mut table = String::new();
    for row in &rows {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(&widths) {
            line.push_str(cell);
            line.push_str(&" ".repeat(width + COLUMN_GAP - cell.width()));
        }
        table.push_str(&format!("{indent}{}\n", line.trim_end()));
    }
    table
}

/// A table under a row of column titles.
pub(super) fn titled_table(indent: &str, titles: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut all = vec![titles.iter().map(ToString::to_string).collect()];
    all.extend(rows);
    table(indent, &all)
}

#[cfg(test)]
mod tests {
    #[test]
    fn columns_line_up_after_wide_and_combining_characters() {
        let rows = [["日本", "1"], ["e\u{301}", "2"], ["abc", "3"]].map(|row| row.map(String::from).to_vec());
        assert_eq!(super::table("", &rows), "日本  1\ne\u{301}     2\nabc   3\n");
    }
}
