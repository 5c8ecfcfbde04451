//! What a running Flotilla leaves in the state folder, so that commands on the same machine need no `--hub`: its
//! address, and the operator's token if it made one.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::Result;
use flotilla_system::programs::write_private;
use flotilla_system::secret::Secret;
use url::Url;

use super::flags::common::StateDirFlag;
use super::output::{TextOrJson, say};
use crate::server::LocalLogin;

fn serving_folder(state: &StateDirFlag) -> Result<PathBuf> {
    Ok(state.folder()?.join("serving"))
}

/// The address is a convenience, so a failure to save it is only logged.
pub fn save_address(state: &StateDirFlag, fleet: &str, url: &Url) {
    if let Err(error) = serving_folder(state).and_then(|folder| write_private(&folder.join(fleet), url.as_str())) {
        tracing::debug!("{error:#}");
    }
}

pub fn saved_address(state: &StateDirFlag, fleet: &str) -> Option<Url> {
    let file = serving_folder(state).ok()?.join(fleet);
    std::fs::read_to_string(file).ok()?.parse().ok()
}

pub fn saved_token(state: &StateDirFlag, url: &Url) -> Option<Secret> {
    let file = LocalLogin::token_file(&serving_folder(state).ok()?, url);
    if file.exists() { Some(Secret::File(file)) } else { None }
}

/// Makes the operator's token of a Flotilla that has no other login, and says how to use it.
pub fn start_login(state: &StateDirFlag, log_format: TextOrJson, url: &Url) -> Result<LocalLogin> {
    let mut login = LocalLogin::new()?;
    match serving_folder(state).and_then(|folder| login.save(&folder, url)) {
        Ok(file) => {
            tracing::info!("anyone on this machine may look, and the operator's token is in {}", file.display())
        }
        Err(error) => tracing::warn!("the operator's token is not saved: {error:#}"),
    }
    // Where nobody watches, a link would lie unused in a log, for whoever reads that first.
    if std::io::stderr().is_terminal() && log_format == TextOrJson::Text {
        say(format_args!("To log in as the operator, open this link. It works once:\n\n  {}\n", login.make_link(url)?));
    }
    Ok(login)
}
