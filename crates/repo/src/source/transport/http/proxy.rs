//! Choosing the proxy for a Git server: by Git's configuration, or else by the environment.
//!
//! reqwest's own choice would not do. It knows nothing of `http.proxy`, or of ports and `*.` in `NO_PROXY`.

use anyhow::{Context, Result, ensure};
use url::Url;

/// `url` has no user name or password.
pub fn proxy_for(url: &Url) -> Result<Option<Url>> {
    let config = git2::Config::open_default().context("cannot read Git's configuration")?;
    let setting = from_config(&config, url).or_else(|| from_environment(url)).unwrap_or_default();
    // An empty setting turns the proxy off.
    if setting.is_empty() {
        return Ok(None);
    }
    let address = if setting.contains("://") { setting } else { format!("http://{setting}") };
    // The messages leave the address out, since it may hold a password.
    let proxy = Url::parse(&address).context("the proxy's address is not valid")?;
    ensure!(matches!(proxy.scheme(), "http" | "https"), "the proxy's address is neither HTTP nor HTTPS");
    Ok(Some(proxy))
}

/// `http.URL.proxy` for the longest start of `url` that has one, or else `http.proxy`.
fn from_config(config: &git2::Config, url: &Url) -> Option<String> {
    let origin = url.origin().ascii_serialization();
    let mut path = url.path();
    loop {
        if let Ok(proxy) = config.get_string(&format!("http.{origin}{path}.proxy")) {
            return Some(proxy);
        }
        // `/a/b` is followed by `/a/`, `/a`, `/` and the empty path.
        path = match path.rfind('/') {
            Some(slash) if slash + 1 == path.len() => &path[..slash],
            Some(slash) => &path[..=slash],
            None => return config.get_string("http.proxy").ok(),
        };
    }
}

fn from_environment(url: &Url) -> Option<String> {
    let variable = |name: &str| std::env::var(name).or_else(|_| std::env::var(name.to_uppercase())).ok();
    let exceptions = variable("no_proxy").unwrap_or_default();
    if exceptions.split(',').any(|pattern| matches_pattern(url, pattern.trim())) {
        return None;
    }
    variable(&format!("{}_proxy", url.scheme()))
}

/// A pattern is `*`, a host, or a domain after `.` or `*.`. The last two may end in a port.
fn matches_pattern(url: &Url, pattern: &str) -> bool {
    if pattern == "*" {
        return true;
    }
    let pattern = pattern.to_ascii_lowercase();
    let own_port = format!(":{}", url.port_or_known_default().unwrap_or_default());
    let name = pattern.strip_suffix(&own_port).unwrap_or(&pattern);
    let host = url.host_str().unwrap_or_default();
    match name.strip_prefix("*.").or_else(|| name.strip_prefix('.')) {
        Some(domain) => host == domain || host.ends_with(&format!(".{domain}")),
        None => host == name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exception_names_a_host_or_a_domain_and_perhaps_a_port() {
        let url = "https://git.corp.example/a".parse().unwrap();
        for pattern in ["*", "git.corp.example", "git.corp.example:443", ".corp.example", "*.example:443"] {
            assert!(matches_pattern(&url, pattern), "{pattern}");
        }
        for pattern in ["", "corp.example", "git.corp.example:80", ".orp.example"] {
            assert!(!matches_pattern(&url, pattern), "{pattern}");
        }
    }

    #[test]
    fn the_most_specific_setting_of_gits_wins() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut config = git2::Config::open(file.path()).unwrap();
        config.set_str("http.proxy", "general").unwrap();
        config.set_str("http.https://git.example.proxy", "host").unwrap();
        config.set_str("http.https://git.example/team/.proxy", "").unwrap();
        let chosen = |url: &str| from_config(&config, &url.parse().unwrap()).unwrap();
        assert_eq!(chosen("https://other.example/team/a.git"), "general");
        assert_eq!(chosen("https://git.example/teams/a.git"), "host");
        assert_eq!(chosen("https://git.example/team/a.git"), "");
    }
}
