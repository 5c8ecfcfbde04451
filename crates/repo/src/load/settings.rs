//! What the operator decides about loading.

use super::sops::AgeKeys;

#[derive(Clone, Debug, Default)]
pub struct LoadSettings {
    pub age_keys: AgeKeys,
    pub allow_remote_bases: bool,
}
