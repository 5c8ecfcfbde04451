//! `fetch-programs`: copies the pinned helper programs into a folder, for a machine or image that cannot download them.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flotilla_system::programs;

use crate::cli::exit::Exit;

#[derive(clap::Args)]
pub struct Args {
    /// Where to put them. Flotilla uses them once it is on PATH
    folder: PathBuf,
}

pub async fn run(args: Args) -> Result<Exit> {
    for program in programs::HELPERS {
        let pinned = programs::pinned(program).await?;
        let target = args.folder.join(program);
        install(&pinned, &args.folder, &target).with_context(|| format!("cannot write {}", target.display()))?;
    }
    Ok(Exit::Success)
}

fn install(program: &Path, folder: &Path, target: &Path) -> std::io::Result<()> {
    std::fs::create_dir_all(folder)?;
    std::fs::copy(program, target)?;
    std::fs::set_permissions(target, Permissions::from_mode(0o755))
}
