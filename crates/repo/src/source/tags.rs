//! Choosing a tag by a range of versions.

use semver::{Version, VersionReq};

#[derive(Clone, Debug)]
pub struct Range {
    /// As `||` separates them.
    alternatives: Vec<VersionReq>,
    /// As the user wrote it.
    text: String,
}

impl std::str::FromStr for Range {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split("||").map(parse_alternative).collect() {
            Ok(alternatives) => Ok(Self { alternatives, text: text.into() }),
            Err(_) => Err("write a range such as `1.x`, `^1.2` or `>=1.2 <2`".into()),
        }
    }
}

/// Takes the forms of Helm and Flux: bounds may be separated by spaces, and a bare version means itself.
fn parse_alternative(text: &str) -> Result<VersionReq, semver::Error> {
    let bound = regex::Regex::new(r"([<>=~^]*)\s*v?([^\s,<>=~^]+)").expect("the pattern is valid");
    let mut bounds = Vec::new();
    for found in bound.captures_iter(text) {
        let (_, [operator, version]) = found.extract();
        let is_bare = operator.is_empty() && !version.contains(['x', 'X', '*']);
        bounds.push(if is_bare { format!("={version}") } else { format!("{operator}{version}") });
    }
    VersionReq::parse(&bounds.join(", "))
}

impl std::fmt::Display for Range {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}

impl Range {
    /// The tag with the highest version in the range. A tag may start with `v`.
    pub(super) fn highest<'a>(&self, tags: impl Iterator<Item = &'a String>) -> Option<&'a String> {
        let versions = tags.filter_map(|tag| Some((Version::parse(tag.strip_prefix('v').unwrap_or(tag)).ok()?, tag)));
        versions.filter(|(version, _)| self.contains(version)).max().map(|(_, tag)| tag)
    }

    fn contains(&self, version: &Version) -> bool {
        self.alternatives.iter().any(|alternative| alternative.matches(version))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_version_in_range_wins_and_prereleases_must_be_asked_for() {
        let tags = ["v1.2.0", "1.10.0", "v1.9.3", "v2.0.0-rc.1", "v3.0.0", "latest"].map(String::from);
        let highest = |range: &str| range.parse::<Range>().unwrap().highest(tags.iter()).map_or("", String::as_str);
        let cases = [
            ("1.x", "1.10.0"),
            (">= 1.2 <1.10", "v1.9.3"),
            ("v1.2.0", "v1.2.0"),
            ("~1.9 || 0.x", "v1.9.3"),
            ("^2", ""),
            (">=2.0.0-0, <3", "v2.0.0-rc.1"),
            ("*", "v3.0.0"),
        ];
        for (range, tag) in cases {
            assert_eq!(highest(range), tag, "{range}");
        }
        assert!("newest".parse::<Range>().is_err() && "".parse::<Range>().is_err());
    }
}
