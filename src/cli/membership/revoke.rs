use anyhow::{Result, ensure};

use super::{Target, WorkingTree, conclude};
use crate::api::marks::AGENTS_SINCE;
use crate::api::time::Timestamp;
use crate::cli::Verdict;
use crate::cli::flags::Common;

#[derive(clap::Args)]
pub struct Args {
    /// The Cluster's name
    cluster: String,
    #[command(flatten)]
    target: Target,
}

pub async fn run(Args { cluster, target }: Args, common: &Common) -> Result<Verdict> {
    let tree = WorkingTree::open(&target, common).await?;
    ensure!(tree.cluster(&cluster)?.is_pull(), "{cluster} is in Push mode, and has no agent");
    tree.edit(&cluster, |editor, place| editor.annotate(place, AGENTS_SINCE, &format!("{:.3}", Timestamp::now())))?;
    conclude(&target, common, |_| true).await
}
