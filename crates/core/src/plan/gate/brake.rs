//! The prune brake: which deletions wait for a person.

use crate::api::identity::GroupKind;
use crate::api::kinds;

#[derive(Clone, Debug, PartialEq)]
pub struct Brake {
    /// More deletions than this on one cluster are always held.
    pub max_count: usize,
    /// More than this share is held, once there are more than `free_count`.
    pub max_percent: usize,
    pub free_count: usize,
    /// Kinds to protect beside the built-in ones, as `Kind` or `Kind.group`.
    pub protected: Vec<String>,
}

impl Default for Brake {
    fn default() -> Self {
        Self { max_count: 100, max_percent: 25, free_count: 10, protected: Vec::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum BrakeReason {
    #[error("the revision has no templates at all")]
    EmptyRevision,
    #[error("it would delete {count} of the {total} objects there")]
    TooMany { count: usize, total: usize },
    #[error("the kind is protected")]
    Protected,
    #[error("it has the label resourcetemplate.karmada.io/deletion-protected")]
    Labelled,
    #[error("claims would be deleted with it")]
    Claims,
    #[error("its policy suspends dispatching")]
    Suspended,
    #[error("{0} still uses it")]
    InUse(String),
    #[error("{0} is not being updated, and its pods may still use it")]
    MayBeInUse(String),
    #[error("{0}, which may be meant to replace it, has not become healthy")]
    NotReplaced(String),
    #[error("the objects there were deployed from {0}; a second repository needs its own --fleet")]
    OtherSource(String),
    #[error("the remote has not confirmed the revision in force")]
    Unconfirmed,
    #[error("its agent is too old to tell what a deletion would take along")]
    OldAgent,
}

impl BrakeReason {
    pub fn is_approvable(&self) -> bool {
        !matches!(self, Self::Unconfirmed | Self::OldAgent)
    }
}

impl Brake {
    pub fn protects(&self, kind: &GroupKind) -> bool {
        let names =
            |name: &String| name.eq_ignore_ascii_case(&kind.kind) || name.eq_ignore_ascii_case(&kind.to_string());
        kinds::is_protected(kind) || self.protected.iter().any(names)
    }

    pub fn judge(&self, count: usize, total: usize) -> Option<BrakeReason> {
        let is_large_share = count > self.free_count && count * 100 > total * self.max_percent;
        (count > self.max_count || is_large_share).then_some(BrakeReason::TooMany { count, total })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limits_are_exclusive() {
        let holds = |count, total| Brake::default().judge(count, total).is_some();
        assert!(!holds(10, 10) && !holds(11, 44) && !holds(100, 1000));
        assert!(holds(11, 43) && holds(101, 10_000));
    }
}
