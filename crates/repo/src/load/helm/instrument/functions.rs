//! The template functions whose results are not fixed by their arguments, and the templates that stand in for them.
//!
//! Helm's own function still makes each new value. Flotilla only remembers it, and gives it back later.

/// A pipeline from a list to Flotilla's answer. `lookup` is the one function that can reach outside a template.
pub const ASK: &str = r#"toJson | b64enc | replace "/" "_" | lookup "calls.flotilla.dev/v1" "Call" """#;
/// A call travels in an address, so a text for `tpl` is sent in pieces of this size.
const PIECE_SIZE: usize = 30_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    /// Must be kept, since something may have stored it.
    Password,
    /// Follows its arguments, and may be made again.
    Hash,
    /// May be made again, together with all that it has signed. With the position of its lifetime in days, after which
    /// the arguments are keys and authorities.
    Certificate(usize),
}

pub struct Random {
    pub name: &'static str,
    pub arity: usize,
    pub class: Class,
}

const fn random(name: &'static str, arity: usize, class: Class) -> Random {
    Random { name, arity, class }
}

const RANDOM: [Random; 18] = [
    random("randAlphaNum", 1, Class::Password),
    random("randAlpha", 1, Class::Password),
    random("randAscii", 1, Class::Password),
    random("randNumeric", 1, Class::Password),
    random("randBytes", 1, Class::Password),
    random("randInt", 2, Class::Password),
    random("shuffle", 1, Class::Password),
    random("uuidv4", 0, Class::Password),
    random("genPrivateKey", 1, Class::Password),
    random("bcrypt", 1, Class::Hash),
    random("htpasswd", 2, Class::Hash),
    random("encryptAES", 2, Class::Hash),
    random("genCA", 2, Class::Certificate(1)),
    random("genCAWithKey", 3, Class::Certificate(1)),
    random("genSelfSignedCert", 4, Class::Certificate(3)),
    random("genSelfSignedCertWithKey", 5, Class::Certificate(3)),
    random("genSignedCert", 5, Class::Certificate(3)),
    random("genSignedCertWithKey", 6, Class::Certificate(3)),
];

impl Random {
    pub fn named(name: &str) -> Option<&'static Self> {
        RANDOM.iter().find(|function| function.name == name)
    }

    /// The position of the argument that is a certificate authority.
    pub fn authority(&self) -> Option<usize> {
        self.name.starts_with("genSignedCert").then_some(4)
    }

    /// A template that is given the file, the function's name and its arguments.
    pub fn definition(&self) -> String {
        let mut call = self.name.to_owned();
        for position in 0..self.arity {
            let argument = format!("(index . {})", position + 2);
            call += &if self.authority() == Some(position) {
                // An answer is a map, and Helm's function takes only its own type.
                format!(" (buildCustomCert (b64enc {argument}.Cert) (b64enc {argument}.Key))")
            } else {
                format!(" {argument}")
            };
        }
        let actions = [
            &format!("$answer := . | {ASK}"),
            r#"if not (hasKey $answer "value")"#,
            &format!(r#"$answer = list "" "drew" ({call}) | {ASK}"#),
            "end",
            "toJson $answer",
        ];
        definition(self.name, &actions)
    }
}

/// Validating is left to the signing, so that the stand-ins of a preview pass.
pub fn custom_cert_definition() -> String {
    definition(
        "buildCustomCert",
        &[r#"dict "value" (dict "Cert" (index . 2 | b64dec) "Key" (index . 3 | b64dec)) | toJson"#],
    )
}

/// `range` goes through a map in the order of its keys, and `values` does not.
pub fn values_definition() -> String {
    definition("values", &["$all := list", "range .of", "$all = append $all .", "end", r#"$_ := set . "all" $all"#])
}

/// Has Flotilla rewrite a text with calls before Helm's `tpl` gets it.
pub fn tpl_definition() -> String {
    let pattern = call_pattern();
    let actions = [
        "$text := index . 2",
        &format!(r#"if and (kindIs "string" $text) (regexMatch `{pattern}` (toString $text))"#),
        "$encoded := b64enc $text",
        &format!("range $start := untilStep 0 (len $encoded) {PIECE_SIZE}"),
        &format!(r#"$_ := list "" "piece" (substr $start (add $start {PIECE_SIZE} | int) $encoded) | {ASK}"#),
        "end",
        &format!(r#"$text = list (index . 0) "tpl" | {ASK} | dig "value" """#),
        "end",
        "tpl $text (index . 3)",
    ];
    definition("tpl", &actions)
}

/// Matches a function's name within an action.
pub fn call_pattern() -> String {
    let names: Vec<_> =
        RANDOM.iter().map(|function| function.name).chain(["lookup", "now", "keys", "values"]).collect();
    format!(r"\{{\{{(([^}}]|\}}[^}}])*[^}}.$\w])?({})\b", names.join("|"))
}

fn definition(function: &str, actions: &[&str]) -> String {
    let body: String = actions.iter().map(|action| format!("{{{{ {action} }}}}")).collect();
    format!(r#"{{{{ define "flotilla.{function}" }}}}{body}{{{{ end }}}}"#)
}
