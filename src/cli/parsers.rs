//! Parsers for the values of flags. clap shows a parser's error after the flag's name, and exits with 2.
//!
//! The lower layers know nothing of clap, so the choices among their enums' variants are listed here too.

use std::net::SocketAddr;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use flotilla_cluster::inspect::query::{Target, targets};
use flotilla_core::api::interpreter::Operation;
use flotilla_core::api::names::{is_cluster_name, is_dns_label, is_label_key, is_label_value};
use flotilla_core::paths::tidy;
use flotilla_core::review::drill::Domain;
use flotilla_core::time::Period;
use url::Url;

use crate::forge::Flavour;
use crate::status::StoreKind;

pub fn fleet_id(text: &str) -> Result<String, &'static str> {
    if is_dns_label(text) { Ok(text.into()) } else { Err("use at most 63 lower-case letters, digits and `-`") }
}

pub fn cluster_name(text: &str) -> Result<String, &'static str> {
    if is_cluster_name(text) { Ok(text.into()) } else { Err("use at most 48 lower-case letters, digits and `-`") }
}

pub fn namespace(text: &str) -> Result<String, &'static str> {
    if is_dns_label(text) { Ok(text.into()) } else { Err("this is not a namespace's name") }
}

/// `KEY=VALUE`.
pub fn label(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((key, value)) if is_label_key(key) && is_label_value(value) => Ok((key.into(), value.into())),
        _ => Err("this is not a valid label"),
    }
}

/// A pod's name, or `KIND/NAME`.
pub fn pod_or_workload(text: &str) -> Result<Target, String> {
    let word = if text.contains('/') { text.into() } else { format!("pod/{text}") };
    targets(&[word])?.pop().ok_or("give a pod".into())
}

pub fn folder_in_repository(text: &str) -> Result<String, &'static str> {
    let is_outside = text.starts_with('/') || text.split('/').any(|step| step == "..");
    if is_outside { Err("give a folder inside the repository, from its root") } else { Ok(tidy(text)) }
}

pub fn positive_duration(text: &str) -> Result<Period, String> {
    let period: Period = text.parse()?;
    if period.0.is_zero() { Err("must be above zero".into()) } else { Ok(period) }
}

pub fn lease_duration(text: &str) -> Result<Period, String> {
    let period: Period = text.parse()?;
    if (3..=3600).contains(&period.0.as_secs()) { Ok(period) } else { Err("must be from 3s to 1h".into()) }
}

pub fn token_lifetime(text: &str) -> Result<Period, String> {
    let period = positive_duration(text)?;
    if period.0.as_secs() <= 24 * 3600 { Ok(period) } else { Err("must be at most 24h".into()) }
}

pub fn listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = match text.rsplit_once(':') {
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        Some(("", port)) => format!("0.0.0.0:{port}"),
        _ => text.into(),
    };
    text.parse().map_err(|_| "write an address and a port, such as 127.0.0.1:8470 or :8470")
}

/// An HTTP or HTTPS URL with no login, path or query.
pub fn site_url(text: &str) -> Result<Url, &'static str> {
    let is_site = |url: &Url| {
        ["http", "https"].contains(&url.scheme()) && url.as_str() == format!("{}/", url.origin().ascii_serialization())
    };
    text.parse().ok().filter(is_site).ok_or("write it like https://flotilla.example.com, with no path")
}

pub fn status_form() -> impl TypedValueParser<Value = StoreKind> {
    one_of(vec![("git".into(), StoreKind::Git), ("crd".into(), StoreKind::Crd), ("both".into(), StoreKind::Both)])
}

pub fn forge() -> impl TypedValueParser<Value = Flavour> {
    one_of(vec![
        ("github".into(), Flavour::Github),
        ("gitlab".into(), Flavour::Gitlab),
        (PossibleValue::new("gitea").alias("forgejo"), Flavour::Gitea),
    ])
}

pub fn failure_domain() -> impl TypedValueParser<Value = Domain> {
    one_of(vec![
        ("cluster".into(), Domain::Cluster),
        ("zone".into(), Domain::Zone),
        ("region".into(), Domain::Region),
        ("provider".into(), Domain::Provider),
    ])
}

pub fn operation() -> impl TypedValueParser<Value = Operation> {
    one_of(Operation::ALL.iter().map(|(name, operation)| (PossibleValue::new(*name), *operation)).collect())
}

fn one_of<T: Copy + Send + Sync + 'static>(choices: Vec<(PossibleValue, T)>) -> impl TypedValueParser<Value = T> {
    let names = PossibleValuesParser::new(choices.iter().map(|(name, _)| name.clone()));
    names.try_map(move |given: String| {
        // The first parser has already refused the wrong case, unless the flag ignores case.
        let chosen = choices.iter().find(|(name, _)| name.matches(&given, true));
        chosen.map(|(_, value)| *value).ok_or("not one of the choices")
    })
}
