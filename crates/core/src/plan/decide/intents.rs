//! Stage: takes an object's works and its live copies, and returns its intent on each cluster and its final bindings.

use std::sync::Arc;

use super::decided::{Decided, Decisions, Intent};
use super::departures::{Departures, arrival, comeback};
use super::progress::{finish_binding, wanted_on};
use super::spare::Pruner;
use super::transition::transition;
use crate::api::binding::Binding;
use crate::api::identity::BindingKey;
use crate::plan::catalog::revisions::Catalog;
use crate::plan::engine::{ObjectId, Reads, Ref, Round};
use crate::plan::fleet::Member;
use crate::plan::interpret::Interpretations;
use crate::plan::place::recall::shared_with;
use crate::plan::render::works::{Rendered, Renders};
use crate::plan::rollout::pin::Pins;
use crate::plan::sequence::depends_on::Sequencer;
use crate::plan::sequence::hooks::{HookTable, steps_for};
use crate::plan::shrink;
use crate::plan::work::{Recreate, WaitReason};

/// The earlier stages that this one reads.
#[derive(Clone, Copy)]
pub struct Earlier<'a> {
    pub head: &'a Catalog,
    pub pins: &'a Pins,
    pub interpretations: &'a Interpretations,
    pub renders: &'a Renders,
    pub hooks: &'a HookTable,
    pub departures: &'a Departures,
}

pub fn run(round: &mut Round, decisions: &mut Decisions, earlier: Earlier) {
    decisions.run(round, |cx, identity| decide(cx, earlier, identity).map(Arc::new));
}

fn decide(cx: &Reads, earlier: Earlier, identity: &ObjectId) -> Option<Decided> {
    let Earlier { head, pins, interpretations, renders, hooks, departures } = earlier;
    let rendered = renders.get(cx, identity);
    let has_copies = cx.has_any_copy(identity);
    if rendered.is_none() && !has_copies && cx.stored_bindings(identity).is_empty() {
        return None;
    }
    let sequencer = Sequencer { cx, head, renders, hooks };
    let pruner = Pruner { cx, pins, interpretations, renders, identity, rendered: rendered.map(Arc::as_ref) };
    let fleet = cx.fleet();
    if let Some(rendered) = rendered.filter(|_| fleet.is_online) {
        sequencer.warn_of_unknown_results(rendered);
    }

    let mut intents = Vec::new();
    let mut for_gate = Vec::new();
    let mut transitions = Vec::new();
    for member in &fleet.members {
        let mut intent = rendered.and_then(|rendered| intent_to_write(&sequencer, identity, rendered, member));
        if fleet.may_prune(member) {
            if intent.is_none() && has_copies {
                intent = cx.copy(&member.id, identity).map(|copy| pruner.intent(&member.id, copy));
            }
            let own = rendered.and_then(|rendered| transition(cx, identity, rendered, member, intent.as_ref()));
            transitions.extend(own.map(|own| (member.id.clone(), own)));
        }
        let Some(intent) = intent else { continue };
        if is_for_gate(cx, identity, member, &intent) {
            for_gate.push(member.id.clone());
        }
        if let (Intent::Keep(reason), Some(rendered)) = (&intent, rendered) {
            for variant in &rendered.variants {
                variant.claimed().note(cx, || format!("Its copy on {} stays as it is, because {reason}.", member.id));
            }
        }
        intents.push((member.id.clone(), intent));
    }

    let mut decided = Decided {
        identity: identity.clone(),
        rendered: rendered.map(Ref::to),
        bindings: Box::default(),
        kept_bindings: if rendered.is_none() { kept_bindings(cx, &pruner) } else { Box::default() },
        intents: intents.into_iter().collect(),
        for_gate: for_gate.into(),
        transition: transitions.into_iter().collect(),
        arrival: None,
    };
    let mut bindings = Vec::new();
    for variant in rendered.into_iter().flat_map(|rendered| &rendered.variants) {
        let mut binding = finish_binding(cx, renders, &decided, variant);
        let is_up_on =
            |cluster: &str| !fleet.is_down(cluster) && wanted_on(cx, renders, &decided, variant, cluster).is_up(cx);
        let (since, found) = arrival(cx, departures, variant, is_up_on).unzip();
        let found = found.or_else(|| comeback(variant, is_up_on));
        binding.spec.replacing_since = since;
        decided.arrival = decided.arrival.or(found.map(Box::new));
        bindings.push(shared_with(&variant.to.binding, binding));
    }
    Some(Decided { bindings: bindings.into(), ..decided })
}

fn intent_to_write(sequencer: &Sequencer, identity: &ObjectId, rendered: &Rendered, member: &Member) -> Option<Intent> {
    let work = sequencer.work(identity, rendered, &member.id)?;
    let steps = steps_for(sequencer.cx, sequencer.hooks, rendered, &member.id);
    Some(if steps.iter().any(|steps| steps.discarded.contains(&**identity)) {
        Intent::Replace(work)
    } else if work.hold.is_some() {
        Intent::Wait(work)
    } else {
        Intent::Apply(work)
    })
}

fn is_for_gate(cx: &Reads, identity: &ObjectId, member: &Member, intent: &Intent) -> bool {
    let work = match intent {
        Intent::Remove(_) | Intent::Replace(_) => return true,
        Intent::Keep(_) => return false,
        Intent::Apply(work) | Intent::Wait(work) => work,
    };
    let Some(copy) = cx.copy(&member.id, identity) else { return false };
    let may_be_recreated = work.recreate != Recreate::Never && copy.digest != Some(work.manifest.digest);
    may_be_recreated || work.hold == Some(WaitReason::Suspended) || !shrink::lost_by(identity, copy, work).is_empty()
}

/// A chart that fails to render for a while must not cost its workloads their placement.
fn kept_bindings(cx: &Reads, pruner: &Pruner) -> Box<[(BindingKey, Arc<Binding>)]> {
    let mut stored = cx.stored_bindings(pruner.identity);
    stored
        .retain(|(_, binding)| binding.destinations().any(|name| pruner.doubt(name, &binding.spec.release).is_some()));
    stored.into_iter().map(|(key, binding)| (key.clone(), binding.clone())).collect()
}
