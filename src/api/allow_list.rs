//! The addresses that the operator lets a repository name.

use url::Url;

#[derive(Clone, Debug, Default)]
pub struct AllowList(pub Vec<Url>);

impl AllowList {
    /// Scheme, host and port must be equal, and the entry's path must be a whole-segment prefix.
    pub fn allows(&self, url: &Url) -> bool {
        let place =
            |url: &Url| (url.scheme().to_owned(), url.host_str().map(String::from), url.port_or_known_default());
        self.0.iter().any(|entry| {
            let rest = url.path().strip_prefix(entry.path().trim_end_matches('/'));
            place(entry) == place(url) && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        })
    }
}

/// The URL, if it has a host and neither credentials, a query nor a fragment.
pub fn plain_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| {
        url.has_host()
            && url.username().is_empty()
            && [url.password(), url.query(), url.fragment()].iter().all(Option::is_none)
    })
}

/// Whether a request to this address stays private on its way.
pub fn may_carry_secrets(url: &Url) -> bool {
    url.scheme() == "https"
        || url.scheme() == "http" && matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"))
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
