//! Makes a copy of a chart whose output depends only on what Flotilla tells it.
//!
//! Takes the chart's files, and returns those that must differ. No line is added before a template's last, so Helm's
//! messages keep their line numbers.

pub mod functions;
mod rewrite;
mod tokens;

use std::sync::LazyLock;

use anyhow::Result;
use regex::Regex;

pub use rewrite::rewrite;

use super::archive::{is_chart_archive, pack, visit_files, within_subchart, without_top_folder};
use functions::ASK;

/// Helm renders the deepest path first, and all templates share one `.Release`. No subchart is nested this deeply.
static REVISION_FILE: LazyLock<String> = LazyLock::new(|| format!("templates/{}revision.yaml", "z/".repeat(32)));

#[derive(Clone, Copy)]
pub struct Needs {
    /// Some value or file that may be given to `tpl` has calls of its own.
    pub wraps_tpl: bool,
    /// `helm template` always says that the revision is 1.
    pub sets_revision: bool,
}

#[derive(Default)]
pub struct Instrumented {
    /// Each replaces the chart's file of that path.
    pub files: Vec<(String, Vec<u8>)>,
    /// Helm will ask Flotilla as it renders.
    pub asks: bool,
}

/// Whether a text that `tpl` could be given has a call to rewrite. It may say so wrongly.
pub fn may_have_calls(text: &str) -> bool {
    static CALL: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(&functions::call_pattern()).expect("the pattern is valid"));
    CALL.is_match(text)
}

/// Whether a template has such a text in quotes.
pub fn quotes_calls(template: &str) -> bool {
    let mut all = tokens::actions(template).into_iter().flatten();
    all.any(|token| template[token.span.clone()].contains("{{") && may_have_calls(&template[token.span]))
}

/// `None` for a file of a chart that is not a template.
pub fn template_name(path: &str) -> Option<&str> {
    within_subchart(path).strip_prefix("templates/")
}

/// `own_archive` is the path of the chart's own archive, if it is not a folder.
pub fn instrument<'a>(
    files: impl Iterator<Item = &'a (String, Vec<u8>)>,
    own_archive: Option<&str>,
    needs: Needs,
) -> Result<Instrumented> {
    let mut done = Instrumented { asks: needs.sets_revision, ..Instrumented::default() };
    for (path, bytes) in files {
        let adds_revision = needs.sets_revision && own_archive == Some(path);
        let changed = if own_archive == Some(path) {
            instrument_archive(bytes, needs, adds_revision, &mut done.asks)?
        } else {
            instrument_file(path, bytes, needs, &mut done.asks)?
        };
        done.files.extend(changed.map(|bytes| (path.clone(), bytes)));
    }
    if needs.sets_revision && own_archive.is_none() {
        done.files.push((REVISION_FILE.clone(), revision_template()));
    }
    Ok(done)
}

fn revision_template() -> Vec<u8> {
    format!(r#"{{{{ $_ := set .Release "Revision" (list "" "revision" | {ASK} | dig "value" 1 | int) }}}}"#).into()
}

/// `None` if the file stays as it is. The scan of the chart has limited how deeply archives nest.
fn instrument_file(path: &str, bytes: &[u8], needs: Needs, asks: &mut bool) -> Result<Option<Vec<u8>>> {
    if is_chart_archive(path) {
        return instrument_archive(bytes, needs, false, asks);
    }
    let (Some(name), Ok(text)) = (template_name(path), str::from_utf8(bytes)) else { return Ok(None) };
    let Some(rewritten) = rewrite(text, name, needs.wraps_tpl) else { return Ok(None) };
    *asks |= rewritten.asks;
    Ok(Some(rewritten.text.into()))
}

/// It stays an archive, since Helm would apply `.helmignore` to a folder.
fn instrument_archive(archive: &[u8], needs: Needs, adds_revision: bool, asks: &mut bool) -> Result<Option<Vec<u8>>> {
    let mut files = Vec::new();
    let mut has_changed = adds_revision;
    visit_files(archive, |path, bytes| {
        let changed = instrument_file(without_top_folder(path), bytes, needs, asks)?;
        has_changed |= changed.is_some();
        files.push((path.to_owned(), changed.unwrap_or_else(|| bytes.to_vec())));
        Ok(())
    })?;
    if adds_revision && let Some((top, _)) = files.iter().find_map(|(path, _)| path.split_once('/')) {
        files.push((format!("{top}/{}", *REVISION_FILE), revision_template()));
    }
    has_changed.then(|| pack(&files)).transpose()
}
