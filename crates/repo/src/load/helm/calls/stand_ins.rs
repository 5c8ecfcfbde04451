//! Made-up results for the random functions and the clock, which are the same at every run and have the usual form.

use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_core::digest::Digest;
use flotilla_core::json::{number, text};
use serde::Serialize;
use serde_json::{Value, json};

use super::draws::Drawn;

const LETTERS: &str = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
const DIGITS: &str = "0123456789";
/// Helm's own function is left to deal with a chart that asks for more.
const LENGTH_LIMIT: i64 = 1 << 16;

/// Rendering with both sets shows which fields depend on chance.
#[derive(Clone, Copy, PartialEq, Serialize)]
pub enum StandIns {
    First,
    Second,
}

impl StandIns {
    pub fn time(self) -> &'static str {
        match self {
            Self::First => "2001-01-01T01:01:01Z",
            Self::Second => "2002-02-02T02:02:02Z",
        }
    }

    /// `count` is how many of the run's draws had this recipe before. The file is left out, so that moving a call does not
    /// show as a change.
    pub fn value(self, drawn: &Drawn, count: usize) -> Value {
        let seed = Digest::of(&(self, &drawn.draw.recipe, &drawn.draw.signer, count));
        let argument = |index: usize| drawn.arguments.get(index).unwrap_or(&Value::Null);
        let length = number(argument(0)).clamp(0, LENGTH_LIMIT) as usize;
        let alphanumeric = &format!("{LETTERS}{DIGITS}");
        let hash = || format!("$2a$10${}", made_up(seed, alphanumeric, 53));
        match drawn.draw.function.as_str() {
            "randAlphaNum" | "randAscii" => made_up(seed, alphanumeric, length).into(),
            "randAlpha" => made_up(seed, LETTERS, length).into(),
            "randNumeric" => made_up(seed, DIGITS, length).into(),
            "randBytes" => BASE64_STANDARD.encode(made_up(seed, alphanumeric, length)).into(),
            "randInt" if self == Self::First => argument(0).clone(),
            "randInt" => number(argument(1)).saturating_sub(1).into(),
            "shuffle" if self == Self::First => argument(0).clone(),
            "shuffle" => text(argument(0)).chars().rev().collect::<String>().into(),
            "uuidv4" => uuid(seed).into(),
            "genPrivateKey" => pem(seed, "PRIVATE KEY").into(),
            "bcrypt" => hash().into(),
            "htpasswd" => format!("{}:{}", text(argument(0)), hash()).into(),
            "encryptAES" => BASE64_STANDARD.encode(made_up(seed, alphanumeric, 32)).into(),
            _ => json!({"Cert": pem(seed, "CERTIFICATE"), "Key": pem(seed, "RSA PRIVATE KEY")}),
        }
    }
}

fn made_up(seed: Digest, alphabet: &str, length: usize) -> String {
    let pick = |index: usize| {
        let number = usize::from_str_radix(&Digest::of(&(seed, index)).short()[..4], 16).unwrap_or_default();
        char::from(alphabet.as_bytes()[number % alphabet.len()])
    };
    (0..length).map(pick).collect()
}

fn uuid(seed: Digest) -> String {
    let digits = seed.to_string();
    format!("{}-{}-4{}-8{}-{}", &digits[..8], &digits[8..12], &digits[12..15], &digits[15..18], &digits[18..30])
}

fn pem(seed: Digest, label: &str) -> String {
    let body = BASE64_STANDARD.encode(&Digest::of(&(seed, label)).to_string()[..48]);
    format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n")
}
