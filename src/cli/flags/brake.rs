//! The prune brake, which holds large or risky deletions until someone approves them.

use clap::builder::BoolishValueParser;
use flotilla_core::plan::Brake;

#[derive(clap::Args)]
#[command(next_help_heading = "The prune brake")]
pub struct BrakeFlags {
    /// Hold deletions on a cluster when there are more than this many
    #[arg(long, env = "FLOTILLA_PRUNE_MAX", default_value_t = Brake::default().max_count, value_name = "N")]
    prune_max: usize,
    /// Hold them when they are more than this share of its objects, and more than --prune-free
    #[arg(long, env = "FLOTILLA_PRUNE_MAX_PERCENT", default_value_t = 25, value_parser = clap::value_parser!(u8).range(..=100), value_name = "N")]
    prune_max_percent: u8,
    /// This many deletions never count as a large share
    #[arg(long, env = "FLOTILLA_PRUNE_FREE", default_value_t = Brake::default().free_count, value_name = "N")]
    prune_free: usize,
    /// A further kind whose deletion is always held, as Kind or Kind.group. Repeatable
    #[arg(long, env = "FLOTILLA_PROTECT", value_delimiter = ',', value_name = "KIND")]
    protect: Vec<String>,
    /// Do not let the trailer `Flotilla-Prune: approve` release the brake
    #[arg(long, env = "FLOTILLA_IGNORE_PRUNE_TRAILER", value_parser = BoolishValueParser::new())]
    ignore_prune_trailer: bool,
}

impl BrakeFlags {
    pub fn brake(&self) -> Brake {
        Brake {
            max_count: self.prune_max,
            max_percent: self.prune_max_percent.into(),
            free_count: self.prune_free,
            protected: self.protect.clone(),
        }
    }

    pub fn trusts_trailer(&self) -> bool {
        !self.ignore_prune_trailer
    }
}
