//! Flags for the dashboard, the API and notifications.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use url::Url;

use super::Usage;
use crate::api::allow_list::may_carry_secrets;
use crate::programs::Secret;
use crate::reconciler::NotifySettings;
use crate::server::{AgentTerms, DEFAULT_REQUEST_RATE, Grant, Listener, Provider, Proxy, ServerSettings, Tokens};

#[derive(clap::Args)]
#[command(next_help_heading = "The dashboard and API")]
pub struct ServingFlags {
    /// The address to serve on. Off loopback it needs tokens or OIDC [default: 127.0.0.1:8470, or a free port]
    #[arg(long, env = "FLOTILLA_LISTEN", value_parser = parse_address, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// Where people reach it, if that is elsewhere. It needs tokens or OIDC
    #[arg(long, env = "FLOTILLA_PUBLIC_URL", value_parser = parse_site, value_name = "URL")]
    public_url: Option<Url>,
    /// A further host name that requests may use, such as a Service's. Repeatable
    #[arg(long, env = "FLOTILLA_ALLOW_HOST", value_delimiter = ',', value_name = "NAME")]
    allow_host: Vec<String>,
    /// Serve HTTPS with this PEM certificate
    #[arg(long, env = "FLOTILLA_TLS_CERT", requires = "tls_key", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, env = "FLOTILLA_TLS_KEY", requires = "tls_cert", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Lines of `viewer|operator NAME TOKEN`. Or set FLOTILLA_VIEWER_TOKEN and FLOTILLA_OPERATOR_TOKEN
    #[arg(long, env = "FLOTILLA_TOKENS_FILE", value_name = "FILE")]
    tokens_file: Option<PathBuf>,
    /// Let people log in at this OpenID Connect provider
    #[arg(long, env = "FLOTILLA_OIDC_ISSUER", requires = "oidc_client_id", value_name = "URL")]
    oidc_issuer: Option<Url>,
    /// Flotilla's client id there
    #[arg(long, env = "FLOTILLA_OIDC_CLIENT_ID", requires = "oidc_issuer", value_name = "ID")]
    oidc_client_id: Option<String>,
    /// A file with its secret. Or set FLOTILLA_OIDC_CLIENT_SECRET
    #[arg(long, env = "FLOTILLA_OIDC_CLIENT_SECRET_FILE", value_name = "FILE")]
    oidc_client_secret_file: Option<PathBuf>,
    /// The scopes to ask for. Some providers list groups only with `groups`
    #[arg(long, env = "FLOTILLA_OIDC_SCOPES", default_value = "openid profile email", value_name = "SCOPES")]
    oidc_scopes: String,
    /// Who may look, such as groups=dev, or `*` for all who can log in. Repeatable
    #[arg(
        long,
        env = "FLOTILLA_OIDC_VIEWER",
        value_delimiter = ',',
        requires = "oidc_issuer",
        value_name = "CLAIM=VALUE"
    )]
    oidc_viewer: Vec<Grant>,
    /// Who may also act, and read pods' logs. Repeatable
    #[arg(
        long,
        env = "FLOTILLA_OIDC_OPERATOR",
        value_delimiter = ',',
        requires = "oidc_issuer",
        value_name = "CLAIM=VALUE"
    )]
    oidc_operator: Vec<Grant>,
    /// A file with the secret of the forge's push webhook. Or set FLOTILLA_WEBHOOK_SECRET
    #[arg(long, env = "FLOTILLA_WEBHOOK_SECRET_FILE", value_name = "FILE")]
    webhook_secret_file: Option<PathBuf>,
    /// Forward Kubernetes requests to members, as the caller. It needs tokens or OIDC
    #[arg(long, env = "FLOTILLA_CLUSTER_PROXY", value_parser = clap::builder::BoolishValueParser::new())]
    cluster_proxy: bool,
    #[command(flatten)]
    agent_key: super::agent::KeyFlag,
    /// How long an agent's credential lasts. The agent renews it at half that
    #[arg(long, env = "FLOTILLA_AGENT_CREDENTIAL_LIFETIME", default_value = "720h", value_parser = super::flags::parse_positive, value_name = "DURATION")]
    agent_credential_lifetime: crate::api::time::Period,
    /// The most memory for the objects that ResourceRegistries select
    #[arg(long, env = "FLOTILLA_SEARCH_MEMORY", default_value_t = crate::search::DEFAULT_MEMORY, value_name = "MIB")]
    pub search_memory: u32,
    /// The most requests a second from each caller
    #[arg(long, env = "FLOTILLA_REQUEST_RATE", default_value_t = DEFAULT_REQUEST_RATE, value_parser = clap::value_parser!(u32).range(1..), value_name = "N")]
    request_rate: u32,
    /// Lines of `NAME URL`, for the Fleet's notifications that have no `url`
    #[arg(long, env = "FLOTILLA_NOTIFICATION_URLS", value_name = "FILE")]
    notification_urls: Option<PathBuf>,
}

pub fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = match text.rsplit_once(':') {
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        Some(("", port)) => format!("0.0.0.0:{port}"),
        _ => text.into(),
    };
    text.parse().map_err(|_| "write an address and a port, such as 127.0.0.1:8470 or :8470")
}

pub fn parse_site(text: &str) -> Result<Url, &'static str> {
    let is_site = |url: &Url| {
        ["http", "https"].contains(&url.scheme()) && url.as_str() == format!("{}/", url.origin().ascii_serialization())
    };
    text.parse().ok().filter(is_site).ok_or("write it like https://flotilla.example.com, with no path")
}

impl ServingFlags {
    pub fn notify(&self) -> NotifySettings {
        NotifySettings {
            urls: self.notification_urls.clone(),
            link: self.public_url.as_ref().map(ToString::to_string).unwrap_or_default(),
        }
    }

    pub async fn bind(self) -> Result<(Listener, ServerSettings)> {
        let oidc = self.oidc_issuer.zip(self.oidc_client_id).map(|(issuer, client_id)| Provider {
            issuer,
            client_id,
            client_secret: Secret::choose(self.oidc_client_secret_file, "FLOTILLA_OIDC_CLIENT_SECRET"),
            scopes: self.oidc_scopes,
            viewers: self.oidc_viewer,
            operators: self.oidc_operator,
            keys: Default::default(),
        });
        let settings = ServerSettings {
            public_url: self.public_url,
            hosts: self.allow_host,
            tokens: Tokens::new(self.tokens_file)?,
            oidc,
            webhook_secret: Secret::choose(self.webhook_secret_file, "FLOTILLA_WEBHOOK_SECRET"),
            request_rate: self.request_rate,
            agents: self
                .agent_key
                .read()?
                .map(|key| AgentTerms { key, credential_lifetime: self.agent_credential_lifetime.0 }),
            proxy: self.cluster_proxy.then(Proxy::default),
        };
        let is_exposed = self.listen.is_some_and(|address| !address.ip().is_loopback());
        check(&settings, is_exposed)?;
        let secrets = settings.webhook_secret.iter().chain(settings.oidc.iter().flat_map(|oidc| &oidc.client_secret));
        secrets.map(Secret::read).try_for_each(|read| read.map(drop))?;
        if is_exposed
            && self.tls_cert.is_none()
            && settings.public_url.as_ref().is_none_or(|url| url.scheme() != "https")
        {
            tracing::warn!(
                "tokens and sessions cross the network unencrypted; give --tls-cert, or put a TLS proxy in front"
            );
        }
        Ok((Listener::bind(self.listen, self.tls_cert.zip(self.tls_key)).await?, settings))
    }
}

fn check(settings: &ServerSettings, is_exposed: bool) -> Result<(), Usage> {
    let flaw = match &settings.oidc {
        _ if !settings.has_login() && (is_exposed || settings.public_url.is_some() || !settings.hosts.is_empty()) => {
            "others could reach the dashboard, so it needs a login; give --tokens-file, FLOTILLA_OPERATOR_TOKEN or --oidc-issuer"
        }
        _ if !settings.has_login() && settings.proxy.is_some() => {
            "the proxy must know who is calling; give --tokens-file or --oidc-issuer"
        }
        Some(oidc) if !may_carry_secrets(&oidc.issuer) => "--oidc-issuer must be on HTTPS",
        Some(oidc) if oidc.viewers.is_empty() && oidc.operators.is_empty() => {
            "say who may log in, with --oidc-viewer or --oidc-operator"
        }
        Some(_) if is_exposed && settings.public_url.is_none() => {
            "OIDC needs --public-url, for the provider to send people back to"
        }
        _ => return Ok(()),
    };
    Err(Usage(flaw.into()))
}
