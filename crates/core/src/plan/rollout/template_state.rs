//! Stage: takes an object's intents and its live copies, and returns how it is doing as a part of its rollout.
//!
//! A row's topics let a rollout find the few templates that concern it, however many it has.

use std::sync::Arc;

use crate::api::binding::Binding;
use crate::api::identity::BindingKey;
use crate::api::ids::RolloutId;
use crate::digest::Digest;
use crate::json::condition_holds;
use crate::plan::by_cluster::ByCluster;
use crate::plan::current;
use crate::plan::decide::decided::{Decided, Decisions};
use crate::plan::engine::{ObjectId, Reads, Ref, Round, Row, Table, Topic, Variants};
use crate::plan::place::placed::Placed;
use crate::plan::place::recall::State;
use crate::plan::stage::Staged;
use crate::plan::work::WaitReason;

/// Has rows only online, and for the variants whose changes go through a rollout.
pub type TemplateStates = Table<ObjectId, Variants<TemplateState>>;

/// What a rollout can ask for its templates by.
#[derive(Clone, Copy, Hash)]
pub enum Concern<'a> {
    Any,
    /// Some cluster does not get the template as it is now.
    HeldBack,
    /// The template has been evicted from some cluster, or has none.
    Displaced,
    /// Some cluster is known not to have the object.
    Lacking,
    /// The cluster is to run the template, or to lose it in this rollout.
    JudgedOn(&'a str),
    /// The object has a [`Trouble`] on the cluster.
    TroubledOn(&'a str),
    /// The object is down on the cluster, and its policy suspends it there.
    SuspendedOn(&'a str),
}

impl Concern<'_> {
    pub fn topic(self, rollout: &str) -> Topic<'static> {
        Topic::other("concern", (rollout, self))
    }
}

/// Topics: each [`Concern`] that holds.
#[derive(PartialEq)]
pub struct TemplateState {
    pub rollout: RolloutId,
    decided: Ref<Decided>,
    /// The variant's index in `decided`.
    variant: usize,
    pub troubles: ByCluster<Trouble>,
    is_lacking: bool,
}

#[derive(PartialEq)]
pub struct Trouble {
    /// The cluster is to run the template, and it is not up there.
    pub is_down: bool,
    /// The digest of a current copy that is unhealthy, or still running as a Job.
    pub unhealthy_digest: Option<Digest>,
}

impl TemplateState {
    fn placed(&self) -> &Placed {
        &self.decided.variants()[self.variant].to.placed
    }

    pub fn staged(&self) -> &Staged {
        self.placed().staged()
    }

    pub fn key(&self) -> &BindingKey {
        &self.staged().claimed.key
    }

    pub fn binding(&self) -> &Binding {
        &self.decided.bindings[self.variant]
    }

    pub fn cannot_be_placed(&self) -> bool {
        let is_wanted = matches!(self.placed().state, State::Bound | State::Frozen) && !self.staged().is_retired();
        is_wanted && self.binding().destinations().next().is_none()
    }

    pub fn is_judged_on(&self, cluster: &str) -> bool {
        self.binding().goes_to(cluster) && (self.staged().is_retired() || !self.staged().is_absent_from(cluster))
    }

    pub fn is_suspended_on(&self, cluster: &str) -> bool {
        self.decided.work(cluster).is_some_and(|work| work.hold == Some(WaitReason::Suspended))
    }
}

impl Row for TemplateState {
    fn topics(&self) -> Vec<Topic<'_>> {
        let mut concerns = vec![Concern::Any];
        if self.staged().pins().next().is_some() {
            concerns.push(Concern::HeldBack);
        }
        if self.cannot_be_placed() || self.binding().evictions().next().is_some() {
            concerns.push(Concern::Displaced);
        }
        if self.is_lacking {
            concerns.push(Concern::Lacking);
        }
        for cluster in self.binding().destinations().filter(|cluster| self.is_judged_on(cluster)) {
            concerns.push(Concern::JudgedOn(cluster));
        }
        for (cluster, trouble) in self.troubles.iter() {
            concerns.push(Concern::TroubledOn(cluster));
            if trouble.is_down && self.is_suspended_on(cluster) {
                concerns.push(Concern::SuspendedOn(cluster));
            }
        }
        concerns.into_iter().map(|concern| concern.topic(&self.rollout)).collect()
    }
}

pub fn run(round: &mut Round, template_states: &mut TemplateStates, decisions: &Decisions) {
    template_states.run(round, |cx, identity| {
        let decided = decisions.get(cx, identity)?;
        let variants: Vec<_> =
            (0..decided.variants().len()).filter_map(|index| state_of(cx, decided, index)).map(Arc::new).collect();
        if variants.is_empty() { None } else { Some(variants.into()) }
    });
}

fn state_of(cx: &Reads, decided: &Arc<Decided>, variant: usize) -> Option<TemplateState> {
    let staged = decided.variants()[variant].to.placed.staged();
    let rollout = staged.rollout.as_ref()?.name.clone();
    let fleet = cx.fleet();
    if !fleet.is_online {
        return None;
    }
    let mut troubles = Vec::new();
    for member in &fleet.members {
        let is_to_run = decided.bindings[variant].goes_to(&member.id) && !staged.is_absent_from(&member.id);
        troubles.extend(trouble_on(cx, decided, &member.id, is_to_run).map(|trouble| (member.id.clone(), trouble)));
    }
    let is_lacking = fleet.members.iter().any(|member| cx.lacks(member, &decided.identity));
    Some(TemplateState {
        rollout,
        decided: Ref::to(decided),
        variant,
        troubles: troubles.into_iter().collect(),
        is_lacking,
    })
}

fn trouble_on(cx: &Reads, decided: &Decided, cluster: &str, is_to_run: bool) -> Option<Trouble> {
    let identity = &decided.identity;
    let wanted = decided.wanted_on(cluster);
    let copy = wanted.current_copy(cx);
    // A Job that Git suspends would never end.
    let is_parked = identity.kind.is_job() && copy.is_some_and(|copy| condition_holds(&copy.status, "Suspended"));
    let is_down = is_to_run && !wanted.is_up(cx) && !is_parked;
    let unhealthy_digest = copy.filter(|copy| !current::is_up(identity, copy)).and_then(|copy| copy.digest);
    (is_down || unhealthy_digest.is_some()).then_some(Trouble { is_down, unhealthy_digest })
}
