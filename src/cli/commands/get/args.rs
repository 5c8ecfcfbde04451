//! The arguments of `get`.

use std::str::FromStr;

use flotilla_cluster::inspect::template::{Path, Template};

use crate::cli::flags::shared::Shared;
use crate::cli::members::{FilterFlags, MemberFlags};
use crate::cli::published::StatusReader;

#[derive(clap::Args)]
pub struct Args {
    /// `KIND[,KIND…] [NAME…]` or `KIND/NAME…`. `clusters` and `bindings` come from the published status
    #[arg(required = true, value_name = "WHAT")]
    pub(super) words: Vec<String>,
    #[command(flatten)]
    pub(super) members: MemberFlags,
    #[command(flatten)]
    pub(super) filters: FilterFlags,
    /// wide, yaml, json, name or jsonpath=TEMPLATE
    #[arg(long, short, value_name = "FORMAT")]
    pub(super) output: Option<Format>,
    /// Sort by a field, such as `.metadata.creationTimestamp`
    #[arg(long, value_name = "PATH")]
    pub(super) sort_by: Option<Path>,
    /// Go on printing changes, until stopped
    #[arg(long, short, conflicts_with = "sort_by")]
    pub(super) watch: bool,
    /// Add a column with the labels
    #[arg(long)]
    pub(super) show_labels: bool,
    /// Leave out the titles
    #[arg(long)]
    pub(super) no_headers: bool,
    /// Keep managedFields in YAML and JSON
    #[arg(long)]
    pub(super) show_managed_fields: bool,
    #[command(flatten)]
    pub(super) status: Shared<StatusReader>,
}

#[derive(Clone)]
pub enum Format {
    Wide,
    Yaml,
    Json,
    Name,
    JsonPath(Template),
}

impl FromStr for Format {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        Ok(match word {
            "wide" => Self::Wide,
            "yaml" => Self::Yaml,
            "json" => Self::Json,
            "name" => Self::Name,
            _ => Self::JsonPath(
                word.strip_prefix("jsonpath=").ok_or("use wide, yaml, json, name or jsonpath=TEMPLATE")?.parse()?,
            ),
        })
    }
}
