//! Logins in the form of Docker's `config.json`: finds the one for a server, and writes it out again for `helm`.

use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_core::json::{entries, text};
use serde_json::{Value, json};
use url::Url;

/// Where `docker login` stores the login for Docker Hub, and where `helm` looks for it.
const DOCKER_HUB_KEY: &str = "https://index.docker.io/v1/";
const DOCKER_HUB_HOSTS: [&str; 3] = ["docker.io", "index.docker.io", "registry-1.docker.io"];

/// A field that the entry lacks is empty.
pub struct Login {
    pub user: String,
    pub password: String,
    /// An OAuth refresh token, which a registry exchanges for an access token.
    identity_token: String,
    /// An access token, which a registry takes as it is.
    registry_token: String,
}

impl Login {
    /// The login in `config` for the host and port of `url`.
    pub fn find(config: &Value, url: &Url) -> Option<Self> {
        let wanted = url.authority();
        let mut matching: Vec<_> =
            entries(&config["auths"]).filter(|(key, _)| is_same_server(authority_of(key, url), wanted)).collect();
        // Docker Desktop keeps other tokens under longer keys, such as `https://index.docker.io/v1/access-token`.
        matching.sort_by_key(|(key, _)| (authority_of(key, url) != wanted, key.len()));
        // An entry is empty if a credential helper has its login.
        matching.into_iter().map(|(_, entry)| Self::parse(entry)).find(|login| !login.is_empty())
    }

    /// An entry has `auth`, which is `user:password` in base64, or else `username` and `password`.
    fn parse(entry: &Value) -> Self {
        let decoded = BASE64_STANDARD.decode(text(&entry["auth"])).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        let pair = decoded.as_deref().and_then(|pair| pair.split_once(':'));
        let (user, password) = pair.unwrap_or((text(&entry["username"]), text(&entry["password"])));
        Self {
            user: user.into(),
            password: password.into(),
            identity_token: text(&entry["identitytoken"]).into(),
            registry_token: text(&entry["registrytoken"]).into(),
        }
    }

    pub fn has_user_or_password(&self) -> bool {
        !self.user.is_empty() || !self.password.is_empty()
    }

    fn is_empty(&self) -> bool {
        !self.has_user_or_password() && self.identity_token.is_empty() && self.registry_token.is_empty()
    }

    /// The `auths` that make `helm` use this login for `repository`, an `oci://` address, and for nothing else.
    pub fn auths_for(&self, repository: &str) -> Value {
        let mut entry = json!({"identitytoken": self.identity_token, "registrytoken": self.registry_token});
        if !self.user.is_empty() {
            entry["auth"] = BASE64_STANDARD.encode(format!("{}:{}", self.user, self.password)).into();
        }
        let authority = written_authority(repository);
        let mut auths = json!({authority: entry});
        if DOCKER_HUB_HOSTS.contains(&authority) {
            auths[DOCKER_HUB_KEY] = entry;
        }
        auths
    }
}

/// A key of `auths` is a host and port, or a URL that has them. Like `url`, the result leaves out the default port.
fn authority_of<'a>(key: &'a str, url: &Url) -> &'a str {
    let authority = written_authority(key);
    let default_port = if url.scheme() == "https" { ":443" } else { ":80" };
    authority.strip_suffix(default_port).unwrap_or(authority)
}

fn written_authority(address: &str) -> &str {
    let without_scheme = address.split_once("://").map_or(address, |(_, rest)| rest);
    without_scheme.split_once('/').map_or(without_scheme, |(authority, _)| authority)
}

fn is_same_server(one: &str, other: &str) -> bool {
    one.eq_ignore_ascii_case(other) || [one, other].iter().all(|host| DOCKER_HUB_HOSTS.contains(host))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn user_for(auths: &Value, address: &str) -> Option<String> {
        Login::find(&json!({"auths": auths}), &address.parse().unwrap()).map(|login| login.user)
    }

    #[test]
    fn a_docker_hub_login_counts_for_each_of_its_hosts_and_goes_where_helm_looks() {
        let auth = BASE64_STANDARD.encode("dev:a:b");
        let config = json!({"auths": {
            "docker.io": {},
            "https://index.docker.io/v1/": {"auth": auth},
            "https://index.docker.io/v1/access-token": {"username": "access-token", "password": "other"},
        }});
        for host in ["docker.io", "registry-1.docker.io", "index.docker.io"] {
            let login = Login::find(&config, &format!("https://{host}/team").parse().unwrap()).unwrap();
            assert_eq!([login.user.as_str(), login.password.as_str()], ["dev", "a:b"]);
            assert_eq!(login.auths_for(&format!("oci://{host}/team"))["https://index.docker.io/v1/"]["auth"], auth);
        }
        for other in ["https://docker.io.example/team", "https://docker.io:5000/team", "https://registry.example"] {
            assert_eq!(user_for(&config["auths"], other), None, "{other}");
        }
    }

    #[test]
    fn a_login_is_for_one_host_and_port() {
        let auths = json!({
            "https://Registry.example/v2/": {"username": "default"},
            "registry.example:5000": {"username": "other port"},
            "stated.example:443": {"username": "stated"},
        });
        assert_eq!(user_for(&auths, "https://registry.example/team").unwrap(), "default");
        assert_eq!(user_for(&auths, "https://registry.example:5000/team").unwrap(), "other port");
        assert_eq!(user_for(&auths, "https://stated.example:443/team").unwrap(), "stated");
        assert_eq!(user_for(&auths, "https://registry.example:5001/team"), None);

        let for_helm = Login::parse(&auths["stated.example:443"]).auths_for("oci://stated.example:443/team");
        assert_eq!(entries(&for_helm).map(|(key, _)| key.to_string()).collect::<Vec<_>>(), ["stated.example:443"]);
    }
}
