//! Flags for the dashboard, the API and notifications. A server that others could reach never starts without a login.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use flotilla_core::allow_list::may_carry_secrets;
use flotilla_core::time::Period;
use flotilla_system::secret::Secret;
use url::Url;

use super::agent_key::AgentKeyFlag;
use super::common::StateDirFlag;
use super::logging::LogFlags;
use super::shared::Shared;
use crate::cli::exit::Usage;
use crate::cli::{local_hub, parsers};
use crate::reconciler::NotifySettings;
use crate::server::{AgentAdmission, DEFAULT_REQUEST_RATE, Grant, Listener, Provider, Proxy, ServerSettings, Tokens};

#[derive(clap::Args)]
#[command(next_help_heading = "The dashboard and API")]
pub struct ServingFlags {
    /// The address to serve on. Off loopback it needs tokens or OIDC [default: 127.0.0.1:8470, or a free port]
    #[arg(long, env = "FLOTILLA_LISTEN", value_parser = parsers::listen_address, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// Where people reach it, if that is elsewhere. It needs tokens or OIDC
    #[arg(long, env = "FLOTILLA_PUBLIC_URL", value_parser = parsers::site_url, value_name = "URL")]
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
    agent_key: AgentKeyFlag,
    /// How long an agent's credential lasts. The agent renews it at half that
    #[arg(long, env = "FLOTILLA_AGENT_CREDENTIAL_LIFETIME", default_value = "720h", value_parser = parsers::positive_duration, value_name = "DURATION")]
    agent_credential_lifetime: Period,
    /// The most memory for the objects that ResourceRegistries select
    #[arg(long, env = "FLOTILLA_SEARCH_MEMORY", default_value_t = flotilla_cluster::search::DEFAULT_MEMORY, value_name = "MIB")]
    pub search_memory: u32,
    /// The most requests a second from each caller
    #[arg(long, env = "FLOTILLA_REQUEST_RATE", default_value_t = DEFAULT_REQUEST_RATE, value_parser = clap::value_parser!(u32).range(1..), value_name = "N")]
    request_rate: u32,
    /// Lines of `NAME URL`, for the Fleet's notifications that have no `url`
    #[arg(long, env = "FLOTILLA_NOTIFICATION_URLS", value_name = "FILE")]
    notification_urls: Option<PathBuf>,
    #[command(flatten)]
    state: Shared<StateDirFlag>,
    #[command(flatten)]
    log: Shared<LogFlags>,
}

impl ServingFlags {
    pub fn notify_settings(&self) -> NotifySettings {
        NotifySettings {
            urls: self.notification_urls.clone(),
            link: self.public_url.as_ref().map(ToString::to_string).unwrap_or_default(),
        }
    }

    /// Checks the flags and the secrets that they name, and only then opens the port.
    pub async fn bind(&self) -> Result<(Listener, ServerSettings)> {
        let settings = self.settings_without_local_login()?;
        self.check_login(&settings)?;
        check_secrets_are_readable(&settings)?;
        let has_tls_proxy = self.public_url.as_ref().is_some_and(|url| url.scheme() == "https");
        if self.is_exposed() && self.tls_cert.is_none() && !has_tls_proxy {
            tracing::warn!(
                "tokens and sessions cross the network unencrypted; give --tls-cert, or put a TLS proxy in front"
            );
        }
        let listener = Listener::bind(self.listen, self.tls_cert.clone().zip(self.tls_key.clone())).await?;
        if settings.has_login() {
            return Ok((listener, settings));
        }
        // The local login is saved under the listener's address, which is known only now.
        let local_login = local_hub::start_login(&self.state, self.log.format(), &listener.url)?;
        Ok((listener, ServerSettings { local_login: Some(local_login), ..settings }))
    }

    fn is_exposed(&self) -> bool {
        self.listen.is_some_and(|address| !address.ip().is_loopback())
    }

    fn settings_without_local_login(&self) -> Result<ServerSettings> {
        let tokens = Tokens::new(self.tokens_file.clone())?;
        let credential_lifetime = self.agent_credential_lifetime.0;
        Ok(ServerSettings {
            public_url: self.public_url.clone(),
            hosts: self.allow_host.clone(),
            tokens,
            oidc: self.oidc_provider(),
            local_login: None,
            webhook_secret: Secret::choose(self.webhook_secret_file.clone(), "FLOTILLA_WEBHOOK_SECRET"),
            request_rate: self.request_rate,
            agents: self.agent_key.read()?.map(|key| AgentAdmission { key, credential_lifetime }),
            proxy: self.cluster_proxy.then(Proxy::default),
        })
    }

    fn oidc_provider(&self) -> Option<Provider> {
        Some(Provider {
            issuer: self.oidc_issuer.clone()?,
            client_id: self.oidc_client_id.clone()?,
            client_secret: Secret::choose(self.oidc_client_secret_file.clone(), "FLOTILLA_OIDC_CLIENT_SECRET"),
            scopes: self.oidc_scopes.clone(),
            viewers: self.oidc_viewer.clone(),
            operators: self.oidc_operator.clone(),
            keys: Default::default(),
        })
    }

    fn check_login(&self, settings: &ServerSettings) -> Result<(), Usage> {
        let is_reachable_by_others = self.is_exposed() || self.public_url.is_some() || !self.allow_host.is_empty();
        if is_reachable_by_others && !settings.has_login() {
            return Err(Usage::new(
                "others could reach the dashboard, so it needs a login; give --tokens-file, FLOTILLA_OPERATOR_TOKEN or --oidc-issuer",
            ));
        }
        if self.cluster_proxy && !settings.has_login() {
            return Err(Usage::new("the proxy must know who is calling; give --tokens-file or --oidc-issuer"));
        }
        let Some(oidc) = &settings.oidc else { return Ok(()) };
        if !may_carry_secrets(&oidc.issuer) {
            return Err(Usage::new("--oidc-issuer must be on HTTPS"));
        }
        if oidc.viewers.is_empty() && oidc.operators.is_empty() {
            return Err(Usage::new("say who may log in, with --oidc-viewer or --oidc-operator"));
        }
        if self.is_exposed() && self.public_url.is_none() {
            return Err(Usage::new("OIDC needs --public-url, for the provider to send people back to"));
        }
        Ok(())
    }
}

/// The server reads these secrets at each use, so a wrong path would otherwise show only at the first request.
fn check_secrets_are_readable(settings: &ServerSettings) -> Result<()> {
    if let Some(secret) = &settings.webhook_secret {
        secret.read()?;
    }
    if let Some(oidc) = &settings.oidc
        && let Some(secret) = &oidc.client_secret
    {
        secret.read()?;
    }
    Ok(())
}
