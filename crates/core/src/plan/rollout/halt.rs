//! How long a halt lasts: until the manifests that failed change, or a person has the rollout try again.

use super::Place;
use crate::api::checkpoint::Halt;
use crate::api::progress::{Action, Decision};
use crate::digest::Digest;
use crate::plan::Options;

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
pub struct Attempts {
    retries: Vec<String>,
    /// How format 1 named this attempt: by a digest of the commit, the change and the number of retries.
    format_1: Vec<String>,
}

impl Attempts {
    pub fn new(options: &Options, change: &str, decisions: &[Decision]) -> Self {
        let retries: Vec<_> =
            decisions.iter().filter(|decision| decision.action == Action::Retry).map(Decision::id).collect();
        let commits = options.previous_commit.iter().chain([&options.commit]);
        let format_1 = commits.map(|commit| Digest::of(&(commit, change, retries.len())).short()).collect();
        Self { retries, format_1 }
    }

    /// Whether the halt that `place` stores still holds.
    pub fn is_in_force(&self, halt: &Halt, place: &Place, places: &[Place]) -> bool {
        let Some(attempt) = Attempt::parse(&halt.attempt) else { return self.format_1.contains(&halt.attempt) };
        let is_retried = self.retries.iter().any(|id| !attempt.retries.contains(id));
        let (wanted, halted) = match find(places, &halt.cluster) {
            Some(failed) => (target_of(failed), attempt.failed),
            None => (target_of(place), attempt.own),
        };
        // A chart that does not render is no fix.
        !is_retried && wanted.is_none_or(|wanted| wanted == halted)
    }

    /// The halt as `place` is to store it.
    pub fn stored_on(&self, halt: &Halt, place: &Place, places: &[Place]) -> Halt {
        let earlier = Attempt::parse(&halt.attempt).map(|attempt| attempt.failed);
        let failed = earlier.or_else(|| target_of(find(places, &halt.cluster)?)).unwrap_or_default();
        let own = target_of(place).unwrap_or(failed);
        Halt { attempt: format!("{failed}:{own}:{}", self.retries.join(",")), ..halt.clone() }
    }
}

fn find<'p, 'a>(places: &'p [Place<'a>], cluster: &str) -> Option<&'p Place<'a>> {
    places.iter().find(|place| place.member.name() == cluster)
}

fn target_of<'p>(place: &'p Place) -> Option<&'p str> {
    place.target.as_ref().map(|target| target.digest.as_str())
}
