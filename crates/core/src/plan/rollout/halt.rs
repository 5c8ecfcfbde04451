//! How long a halt lasts: until the manifests that failed change, or a person has the rollout try again.

use super::target::RolloutTarget;
use crate::api::checkpoint::Halt;
use crate::api::progress::{Action, Decision};
use crate::digest::Digest;
use crate::plan::engine::Reads;

/// What a halt is about. It is stored in [`Halt::attempt`] as `failed:own:retry,retry`.
struct Attempt<'a> {
    /// The version that failed, as it is rendered for the cluster where it did.
    failed: &'a str,
    /// The same for the cluster that stores the halt. It decides once the other cluster has left the fleet.
    own: &'a str,
    /// The ids of the retries that came before the halt.
    retries: &'a str,
}

impl<'a> Attempt<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (failed, rest) = text.split_once(':')?;
        let (own, retries) = rest.split_once(':')?;
        Some(Self { failed, own, retries })
    }
}

/// The attempt that Git and the decisions ask for now.
pub struct Attempts<'a> {
    cx: &'a Reads<'a>,
    change: &'a str,
    retries: Vec<String>,
}

impl<'a> Attempts<'a> {
    pub fn new(cx: &'a Reads<'a>, change: &'a str, decisions: &[Decision]) -> Self {
        let retries = decisions.iter().filter(|decision| decision.action == Action::Retry).map(Decision::id).collect();
        Self { cx, change, retries }
    }

    /// Format 1 named an attempt by a digest of the commit, the change and the number of retries.
    fn is_named_in_format_1(&self, attempt: &str) -> bool {
        let mut commits = self.cx.previous_commit().into_iter().chain([self.cx.commit()]);
        commits.any(|commit| Digest::of(&(&**commit, self.change, self.retries.len())).short() == attempt)
    }

    /// Whether the halt that `target` stores still holds.
    pub fn is_active(&self, halt: &Halt, target: &RolloutTarget, targets: &[RolloutTarget]) -> bool {
        let Some(attempt) = Attempt::parse(&halt.attempt) else { return self.is_named_in_format_1(&halt.attempt) };
        let is_retried = self.retries.iter().any(|id| !attempt.retries.contains(id));
        let (wanted, halted) = match find(targets, &halt.cluster) {
            Some(failed) => (wanted_digest(failed), attempt.failed),
            None => (wanted_digest(target), attempt.own),
        };
        // A chart that does not render is no fix.
        !is_retried && wanted.is_none_or(|wanted| wanted == halted)
    }

    /// The halt as `target` is to store it.
    pub fn stored_on(&self, halt: &Halt, target: &RolloutTarget, targets: &[RolloutTarget]) -> Halt {
        let earlier = Attempt::parse(&halt.attempt).map(|attempt| attempt.failed);
        let failed = earlier.or_else(|| wanted_digest(find(targets, &halt.cluster)?)).unwrap_or_default();
        let own = wanted_digest(target).unwrap_or(failed);
        Halt { attempt: format!("{failed}:{own}:{}", self.retries.join(",")), ..halt.clone() }
    }
}

fn find<'p>(targets: &'p [RolloutTarget], cluster: &str) -> Option<&'p RolloutTarget> {
    targets.iter().find(|target| *target.member.id == *cluster)
}

fn wanted_digest(target: &RolloutTarget) -> Option<&str> {
    target.wanted.as_ref().map(|wanted| wanted.digest.as_str())
}
