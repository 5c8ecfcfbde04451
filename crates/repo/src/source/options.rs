//! What the operator has said about the repository to follow.

use std::path::PathBuf;

use flotilla_core::allow_list::AllowList;

use super::address::Address;
use super::credentials::GitCredentials;
use super::signature::Signers;
use super::tags::Range;

#[derive(Clone, Debug)]
pub struct SourceOptions {
    pub address: Address,
    pub branch: Option<String>,
    pub rev: Option<String>,
    pub credentials: GitCredentials,
    pub state_dir: PathBuf,
    /// Follow the highest tag in this range, and not the branch.
    pub semver: Option<Range>,
    /// How many commits the first fetch takes. Zero is all.
    pub depth: u16,
    pub signers: Signers,
    /// For submodules that no certificate or host key vouches for.
    pub allowed: AllowList,
}

impl SourceOptions {
    pub fn new(address: Address, state_dir: PathBuf) -> Self {
        Self {
            address,
            branch: None,
            rev: None,
            credentials: GitCredentials::default(),
            state_dir,
            semver: None,
            depth: 0,
            signers: Signers::default(),
            allowed: AllowList::default(),
        }
    }
}
