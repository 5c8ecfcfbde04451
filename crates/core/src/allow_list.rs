//! The addresses that the operator lets a repository name.

use url::Url;

#[derive(Clone, Debug, Default)]
pub struct AllowList(pub Vec<Url>);

impl AllowList {
    /// Scheme, host and port must be equal, and the entry's path must be a whole-segment prefix.
    pub fn allows(&self, url: &Url) -> bool {
        self.0.iter().any(|entry| has_same_origin(entry, url) && is_below(entry, url))
    }
}

fn has_same_origin(a: &Url, b: &Url) -> bool {
    a.scheme() == b.scheme() && a.host_str() == b.host_str() && a.port_or_known_default() == b.port_or_known_default()
}

fn is_below(entry: &Url, url: &Url) -> bool {
    let rest = url.path().strip_prefix(entry.path().trim_end_matches('/'));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// The URL, if it has a host and neither credentials, a query nor a fragment.
pub(crate) fn plain_url(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok()?;
    let has_suffix = url.query().is_some() || url.fragment().is_some();
    (url.has_host() && !has_credentials(&url) && !has_suffix).then_some(url)
}

pub(crate) fn has_credentials(url: &Url) -> bool {
    !url.username().is_empty() || url.password().is_some()
}

/// Whether a request to this address stays private on its way.
pub fn may_carry_secrets(url: &Url) -> bool {
    match url.scheme() {
        "https" => true,
        "http" => matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_covers_its_own_host_and_path_only() {
        let list = AllowList(vec!["https://hooks.example/team".parse().unwrap()]);
        let allows = |url: &str| list.allows(&url.parse().unwrap());
        assert!(allows("https://hooks.example:443/team/a"));
        for other in [
            "https://hooks.example.test/team",
            "https://hooks.example/teams",
            "https://hooks.example/team/../x",
            "http://hooks.example/team",
        ] {
            assert!(!allows(other), "{other}");
        }
    }
}
