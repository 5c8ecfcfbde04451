//! `unjoin`: removes a Cluster from the working tree. The cluster itself is not contacted.

use anyhow::Result;

use crate::cli::exit::Exit;
use crate::cli::output::say;
use crate::cli::working_tree::WorkingTreeFlags;

#[derive(clap::Args)]
pub struct Args {
    /// The Cluster to remove from the repository. Nothing on it is deleted
    cluster: String,
    #[command(flatten)]
    tree: WorkingTreeFlags,
}

pub async fn run(args: Args) -> Result<Exit> {
    args.tree.open().await?.edit_cluster(&args.cluster, |editor, cluster| editor.remove(cluster))?;
    say(format_args!("What runs on {} stays there, and so does any service account that `join` made.", args.cluster));
    args.tree.finish_edit().await
}
