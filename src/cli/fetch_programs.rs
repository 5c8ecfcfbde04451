use std::path::PathBuf;

use anyhow::{Context, Result};

use super::Verdict;
use crate::programs;

#[derive(clap::Args)]
pub struct Args {
    /// Where to put them. Flotilla uses them once it is on PATH
    folder: PathBuf,
}

pub async fn run(Args { folder }: Args) -> Result<Verdict> {
    for program in programs::HELPERS {
        let (pinned, target) = (programs::pinned(program).await?, folder.join(program));
        let copied = std::fs::create_dir_all(&folder).and_then(|()| std::fs::copy(pinned, &target));
        let opened =
            copied.and_then(|_| std::fs::set_permissions(&target, std::os::unix::fs::PermissionsExt::from_mode(0o755)));
        opened.with_context(|| format!("cannot write {}", target.display()))?;
    }
    Ok(Verdict::Fine)
}
