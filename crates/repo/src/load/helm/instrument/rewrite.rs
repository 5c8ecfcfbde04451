//! Rewrites the calls in one template.
//!
//! `A | f B` becomes `A | list "file" "f" B | …`. So the arguments are evaluated as they were, also one that is piped
//! in, and the rest of the pipeline gets the result.

use std::collections::BTreeSet;
use std::ops::Range;

use super::functions::{self, ASK, Random};
use super::tokens::{Kind, Token, actions};

const KEYWORDS: [&str; 5] = ["if", "else", "range", "with", "end"];
/// These are followed by a template's name, and then by a pipeline.
const NAMING_KEYWORDS: [&str; 3] = ["template", "block", "define"];

pub struct Rewritten {
    pub text: String,
    /// It will ask Flotilla as it is rendered.
    pub asks: bool,
}

/// `None` if there is nothing to rewrite. `file` is the name by which its draws are remembered.
pub fn rewrite(text: &str, file: &str, wraps_tpl: bool) -> Option<Rewritten> {
    let file = serde_json::Value::from(file).to_string();
    let mut rewriter = Rewriter { text, file, wraps_tpl, edits: Vec::new(), definitions: BTreeSet::new(), asks: false };
    for tokens in actions(text) {
        rewriter.action(&tokens);
    }
    let Rewriter { mut edits, definitions, asks, .. } = rewriter;
    if edits.is_empty() {
        return None;
    }
    edits.sort_by_key(|(span, _)| (span.start, span.end));
    let mut rewritten = String::new();
    let mut copied_to = 0;
    for (span, replacement) in edits {
        rewritten += &text[copied_to..span.start];
        rewritten += &replacement;
        copied_to = span.end;
    }
    rewritten += &text[copied_to..];
    rewritten.extend(definitions);
    Some(Rewritten { text: rewritten, asks })
}

struct Rewriter<'a> {
    text: &'a str,
    /// In quotes.
    file: String,
    wraps_tpl: bool,
    /// Each a part of the text, and what takes its place.
    edits: Vec<(Range<usize>, String)>,
    definitions: BTreeSet<String>,
    asks: bool,
}

/// A pipeline that is being read.
#[derive(Default)]
struct Pipeline {
    /// Where its first command starts, once that has come.
    start: Option<usize>,
    has_command: bool,
    /// To be written after the command.
    ending: Option<String>,
}

impl Rewriter<'_> {
    fn action(&mut self, tokens: &[Token]) {
        let word = |token: &Token| &self.text[token.span.clone()];
        let mut first = tokens.iter().take_while(|token| KEYWORDS.contains(&word(token))).count();
        if tokens.first().is_some_and(|token| NAMING_KEYWORDS.contains(&word(token))) {
            first = 2;
        }
        let mut open = vec![Pipeline::default()];
        let mut last_end = 0;
        for token in tokens.iter().skip(first) {
            let Some(pipeline) = open.last_mut() else { return };
            match token.kind {
                // What came before it were variables, and no command.
                Kind::Assignment => *pipeline = Pipeline::default(),
                Kind::Pipe | Kind::Close => self.end_command(pipeline, last_end),
                Kind::Word | Kind::Operand | Kind::Open => {
                    pipeline.start.get_or_insert(token.span.start);
                    if token.kind == Kind::Word {
                        self.word(token.span.clone(), pipeline);
                    }
                    pipeline.has_command = true;
                }
            }
            match token.kind {
                Kind::Open => open.push(Pipeline::default()),
                Kind::Close => drop(open.pop()),
                _ => {}
            }
            last_end = token.span.end;
        }
        if let Some(pipeline) = open.last_mut() {
            self.end_command(pipeline, last_end);
        }
    }

    fn end_command(&mut self, pipeline: &mut Pipeline, end: usize) {
        pipeline.has_command = false;
        self.edits.extend(pipeline.ending.take().map(|ending| (end..end, ending)));
    }

    fn word(&mut self, span: Range<usize>, pipeline: &mut Pipeline) {
        let name = &self.text[span.clone()];
        let listed = format!(r#"list {} "{name}""#, self.file);
        let included = format!(r#" | include "flotilla.{name}" | fromJson | dig "value" """#);
        let random = Random::named(name);
        // These two take no arguments, so they can be arguments themselves.
        if name == "now" {
            let time = format!(r#"({listed} | {ASK} | dig "value" "" | toDate "2006-01-02T15:04:05Z07:00")"#);
            self.asks = true;
            return self.edits.push((span, time));
        }
        if let Some(function) = random.filter(|function| function.arity == 0) {
            self.asks = true;
            self.definitions.insert(function.definition());
            return self.edits.push((span, format!("({listed}{included})")));
        }
        if pipeline.has_command {
            return;
        }
        let (head, ending, definition) = match (name, random) {
            ("randInt", Some(function)) => (listed, format!("{included} | int"), Some(function.definition())),
            (_, Some(function)) => (listed, included, Some(function.definition())),
            ("lookup", _) => (listed, format!(r#" | {ASK} | dig "value" dict"#), None),
            ("tpl", _) if self.wraps_tpl => {
                (listed, r#" | include "flotilla.tpl""#.into(), Some(functions::tpl_definition()))
            }
            ("buildCustomCert", _) => (listed, included, Some(functions::custom_cert_definition())),
            ("keys", _) => (name.into(), " | sortAlpha".into(), None),
            ("values", _) => {
                // A template can return only text, so it leaves the list in a map.
                let start = pipeline.start.unwrap_or(span.start);
                self.edits.push((start..start, r#"and (not (include "flotilla.values" ($flotilla := "#.into()));
                (r#"dict "of""#.into(), "))) $flotilla.all".into(), Some(functions::values_definition()))
            }
            _ => return,
        };
        self.asks |= !["buildCustomCert", "keys", "values"].contains(&name);
        self.definitions.extend(definition);
        self.edits.push((span, head));
        pipeline.ending = Some(ending);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With the long parts shortened, and the definitions left out.
    fn rewritten(text: &str) -> String {
        let text = rewrite(text, "a", false).map_or(text.into(), |rewritten| rewritten.text);
        let before_definitions = text.split(r#"{{ define "flotilla."#).next().unwrap();
        before_definitions.replace(ASK, "ASK").replace(r#" | fromJson | dig "value" """#, "…").replace('"', "'")
    }

    #[test]
    fn a_call_ends_at_a_pipe_a_parenthesis_or_the_end_of_its_action() {
        let call = |arguments: &str| format!("list 'a' 'randAlpha'{arguments} | include 'flotilla.randAlpha'…");
        assert_eq!(rewritten("x: {{- randAlpha 5 -}}"), format!("x: {{{{- {} -}}}}", call(" 5")));
        assert_eq!(rewritten("{{$a:=5|randAlpha|lower}}"), format!("{{{{$a:=5|{}|lower}}}}", call("")));
        assert_eq!(
            rewritten("{{ else if eq (randAlpha (.n | int)) `)` }}"),
            format!("{{{{ else if eq ({}) `)` }}}}", call(" (.n | int)"))
        );
        assert_eq!(rewritten("{{ range $i, $k := keys .a .b }}"), "{{ range $i, $k := keys .a .b | sortAlpha }}");
        assert_eq!(rewritten(r#"{{ template "t" keys . }}"#), "{{ template 't' keys . | sortAlpha }}");
    }

    #[test]
    fn what_only_looks_like_a_call_stays() {
        for text in [
            "lookup now {{/* {{ now }} */}} {{- /* keys . */ -}}",
            r#"{{ .Values.now $now $.keys .values.lookup "now" `{{ now }}` "\" now" '"' (.a).now }}"#,
            "{{ nowhere | rekeys }} {{ tpl .a . }}",
            "{{ unfinished `now",
        ] {
            assert!(rewrite(text, "a", false).is_none(), "{text}");
        }
    }

    #[test]
    fn no_text_makes_it_panic_or_moves_a_line() {
        let pieces =
            ["{{", "}}", "-", " ", "\n", "(", ")", "|", "\"", "`", "é", ":=", "/*", "*/", "now", "values", "genCA"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let text: String = (0..random.usize(..14)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            if let Some(rewritten) = rewrite(&text, "a", true) {
                assert_eq!(rewritten.text.matches('\n').count(), text.matches('\n').count(), "{text}");
            }
        }
    }
}
