//! Container image references: `[registry/]repository[:tag][@digest]`, with nothing normalised.

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;

const TAG: &str = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}";
const DIGEST: &str = r"[A-Za-z][A-Za-z0-9]*(?:[-_+.][A-Za-z][A-Za-z0-9]*)*:[0-9a-fA-F]{32,}";

fn whole(pattern: &str) -> Regex {
    Regex::new(&format!("^(?:{pattern})$")).expect("a valid pattern")
}

static IS_TAG: LazyLock<Regex> = LazyLock::new(|| whole(TAG));
static IS_DIGEST: LazyLock<Regex> = LazyLock::new(|| whole(DIGEST));
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    let label = r"[A-Za-z0-9](?:[A-Za-z0-9-]*[A-Za-z0-9])?";
    let host = format!(r"(?:{label}(?:\.{label})*|\[[a-fA-F0-9:]+\])(?::[0-9]+)?");
    let component = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*";
    whole(&format!(r"(?<name>(?:{host}/)?{component}(?:/{component})*)(?::(?<tag>{TAG}))?(?:@(?<digest>{DIGEST}))?"))
});

/// A part that the reference leaves out is empty.
#[derive(Debug, Default, PartialEq)]
pub struct Image {
    pub registry: String,
    pub repository: String,
    pub tag: String,
    pub digest: String,
}

impl Image {
    pub fn parse(text: &str) -> Option<Self> {
        let parts = REFERENCE.captures(text)?;
        let part = |name| parts.name(name).map_or("", |found| found.as_str());
        let (registry, repository) = match part("name").split_once('/') {
            Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (host, path),
            _ => ("", part("name")),
        };
        let digest = part("digest");
        let has_bad_digest = !digest.is_empty() && !is_supported_digest(digest);
        if has_bad_digest || repository.len() > 255 {
            return None;
        }
        Some(Self {
            registry: registry.into(),
            repository: repository.into(),
            tag: part("tag").into(),
            digest: digest.into(),
        })
    }

    /// Makes `value` the only tag or digest. Returns false, changing nothing, if it is neither.
    pub fn set_version(&mut self, value: &str) -> bool {
        if IS_TAG.is_match(value) {
            self.tag = value.into();
            self.digest.clear();
        } else if IS_DIGEST.is_match(value) {
            self.tag.clear();
            self.digest = value.into();
        } else {
            return false;
        }
        true
    }
}

fn is_supported_digest(digest: &str) -> bool {
    let Some((algorithm, hex)) = digest.split_once(':') else { return false };
    matches!((algorithm, hex.len()), ("sha256", 64) | ("sha384", 96) | ("sha512", 128))
        && !hex.contains(|c: char| c.is_ascii_uppercase())
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.registry.is_empty() {
            write!(f, "{}/", self.registry)?;
        }
        f.write_str(&self.repository)?;
        for (separator, part) in [(':', &self.tag), ('@', &self.digest)] {
            if !part.is_empty() {
                write!(f, "{separator}{part}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_component_is_a_registry_only_if_it_looks_like_a_host() {
        let registry = |text| Image::parse(text).unwrap().registry;
        assert_eq!(registry("team/app:1"), "");
        assert_eq!(registry("localhost/app"), "localhost");
        assert_eq!(registry("r.example:5000/team/app:1"), "r.example:5000");
        for bad in ["", "App", "${IMAGE}", "app@sha256:abc", "app:"] {
            assert_eq!(Image::parse(bad), None, "{bad}");
        }
    }
}
