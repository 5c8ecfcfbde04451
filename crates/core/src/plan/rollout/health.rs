//! How a rollout's objects are doing on one cluster.

use super::{Basis, Place};
use crate::api::binding::{self, EvictionReason};
use crate::api::identity::Identity;
use crate::plan::claim::{Entry, Held, State};
use crate::plan::observed::ObservedObject;
use crate::plan::{Inputs, Plan, WaitReason};

#[derive(Clone, PartialEq)]
pub enum Health {
    /// It cannot be judged, so no deadline runs. With what it waits for.
    Unknown(String),
    /// With the first object that is not healthy.
    Bad(String),
    Good,
    /// None of the templates is placed there.
    Empty,
}

pub const OUT_OF_REACH: &str = "the cluster to answer or be resumed";

impl Health {
    pub fn of(inputs: &Inputs, plan: &Plan, members: &[&mut Entry], place: &Place) -> Self {
        if !place.is_reachable() || place.basis == Basis::Unknown {
            return Self::Unknown(OUT_OF_REACH.into());
        }
        let (name, trial) =
            (place.member.name(), place.record.as_ref().and_then(|record| record.verification.as_ref()));
        let is_excused = |identity| {
            let digest = plan.current_copy(inputs.observed, name, identity).and_then(|copy| copy.digest);
            place.record.as_ref().zip(digest).is_some_and(|(record, digest)| record.excused.contains(&digest.short()))
        };
        // A version that cannot be placed, or that drove its workload off the cluster, has not been tried there.
        let is_untried = |entry: &&&mut Entry| {
            let has_fled = entry.binding.evictions().any(|eviction| {
                matches!(eviction.reason, EvictionReason::ApplicationFailure | EvictionReason::Unschedulable)
                    && eviction.from_cluster == name
                    && trial.is_some_and(|trial| eviction.creation_timestamp > trial.since)
            });
            has_fled
                || matches!(entry.state, State::Bound | State::Frozen)
                    && !entry.is_retired
                    && entry.binding.destinations().next().is_none()
        };
        let here =
            || members.iter().filter(|entry| entry.homes().any(|home| home == name)).map(|entry| &entry.key.identity);
        let down: Vec<_> = here()
            .filter(|identity| !plan.is_up(inputs.observed, name, identity, false) && !is_excused(*identity))
            .collect();
        let is_suspended = |identity: &&&Identity| {
            plan.work(name, identity).is_some_and(|work| work.hold == Some(WaitReason::Suspended))
        };
        let loses_any =
            || members.iter().any(|entry| entry.is_retired && entry.binding.destinations().any(|home| home == name));
        match members.iter().find(is_untried).map(|entry| &entry.key.identity).or(down.first().copied()) {
            _ if let Some(identity) = down.iter().find(is_suspended) => {
                Self::Unknown(format!("the suspension of {identity} to end"))
            }
            Some(identity) => Self::Bad(identity.to_string()),
            None if here().next().is_some() || loses_any() => Self::Good,
            None => Self::Empty,
        }
    }
}

/// What a trial will excuse.
pub fn excuse(copy: &ObservedObject) -> Option<String> {
    copy.digest.filter(|_| copy.health != binding::Health::Healthy).map(|digest| digest.short())
}

/// An object that the cluster has, and that its version says nothing reliable about.
pub fn stranded<'e>(members: &'e [&mut Entry], place: &Place) -> Option<&'e Identity> {
    let (name, live) =
        (place.member.name(), place.member.live.filter(|_| place.is_stored && place.basis != Basis::Head)?);
    let unknown = members.iter().filter(|entry| matches!(entry.held.get(name), Some(Held::Unknown)));
    unknown.map(|entry| &entry.key.identity).find(|identity| live.listed && live.copies.contains_key(*identity))
}
