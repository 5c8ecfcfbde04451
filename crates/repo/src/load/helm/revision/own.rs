//! Renders a release for one member: with its real values, its lookups, and the draws that it has had before.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::anyhow;
use flotilla_core::api::release_record::Draw;
use flotilla_core::desired::Lookup;
use flotilla_core::json::text;
use flotilla_core::time::Timestamp;
use flotilla_system::programs::ToolError;
use serde_json::Value;

use super::keep::{self, Kept};
use super::recover::{self, Live};
use super::traced::Traced;
use crate::load::helm::calls::draws::{LOST_KEY, key_of};
use crate::load::helm::calls::member_view::MemberView;
use crate::load::helm::calls::session::{Chance, Sight};
use crate::load::helm::calls::stand_ins::StandIns;
use crate::load::helm::fields::in_namespace;
use crate::load::helm::preview::{Preview, sealed};
use crate::load::helm::template::{self, Objects, Run, RunOutput, Secrets};

/// Where the release's earlier draws are.
pub enum Past {
    Recorded(Traced),
    /// Only in its live objects.
    OnMember,
}

pub struct OwnRender<'a> {
    pub preview: &'a Preview,
    pub sight: Sight,
    /// With the real values of their masks.
    pub values: Value,
    pub has_secret_values: bool,
    member: Arc<MemberView>,
    revision: u32,
    is_upgrade: bool,
    now: Timestamp,
}

pub struct Rendered {
    pub output: RunOutput,
    /// For the next revision to keep.
    pub draws: Vec<Draw>,
    /// The fields whose passwords could not be kept.
    pub regenerated: Vec<String>,
}

impl<'a> OwnRender<'a> {
    pub fn new(
        preview: &'a Preview,
        member: Arc<MemberView>,
        (revision, is_upgrade): (u32, bool),
        now: Timestamp,
    ) -> Result<Self, ToolError> {
        let masked = Value::from(preview.job.spec.values.clone());
        let mut values = masked.clone();
        preview.job.vault.reveal(&mut values).map_err(|locked| ToolError::Refused(locked.to_string()))?;
        let sight = Sight::Real(member.clone());
        Ok(Self { preview, sight, has_secret_values: values != masked, values, member, revision, is_upgrade, now })
    }

    pub fn namespace(&self) -> &str {
        &self.preview.render.name.namespace
    }

    pub fn render(&self, past: &Past) -> Result<Rendered, ToolError> {
        if let Some(output) = self.shared_run() {
            return Ok(Rendered { output, draws: Vec::new(), regenerated: Vec::new() });
        }
        let offered = match past {
            Past::Recorded(old) => keep::by_key(old.draws.iter()),
            Past::OnMember => Kept::new(),
        };
        let first = self.run(&offered)?;
        let new = Traced::of_run(&first, self.namespace());
        let recovered;
        let (old, kept) = match past {
            Past::Recorded(old) => (old, keep::counterparts(old, &new)),
            Past::OnMember => {
                let live = self.live(&new, &first.objects)?;
                let kept = recover::draws(&new, &first.calls.draws, &live);
                recovered = Traced::new(kept.values().cloned().collect(), &live.objects, self.namespace());
                (&recovered, kept)
            }
        };
        let output = self.run_with(kept, &offered, first)?;

        let new = Traced::of_run(&output, self.namespace());
        let regenerated = keep::regenerated(old, &new, matches!(past, Past::Recorded(_)), &self.preview.by_chance);
        let draws = [keep::still_in_use(old, &new), new.draws].concat();
        Ok(Rendered { output, draws, regenerated: regenerated.iter().map(ToString::to_string).collect() })
    }

    /// A chart that asks only for the revision gives all members at that revision the same, and is cached.
    fn shared_run(&self) -> Option<RunOutput> {
        let used = self.preview.render.member_use.as_ref()?;
        if !used.lookups.is_empty() || used.draws || self.has_secret_values {
            return None;
        }
        let output = self.run_with_stand_ins(false).ok()?;
        (output.calls.lookups.is_empty() && !output.calls.has_chance()).then_some(output)
    }

    /// `first` was run with `offered`. It stands if that has given each draw the right value.
    fn run_with(&self, mut kept: Kept, offered: &Kept, first: RunOutput) -> Result<RunOutput, ToolError> {
        let value = |all: &Kept, draw: &Draw| all.get(&key_of(draw)).map(|earlier| earlier.value.clone());
        let draws: Vec<_> = first.calls.draws.iter().map(|drawn| drawn.draw.clone()).collect();
        let is_right = draws.iter().all(|draw| value(&kept, draw) == value(offered, draw));
        // What is new need not be made twice.
        for draw in draws.into_iter().filter(|draw| !first.calls.lacks_a_key && value(offered, draw).is_none()) {
            kept.entry(key_of(&draw)).or_insert(draw);
        }
        let output = if is_right { first } else { self.run(&kept)? };

        let traced = Traced::of_run(&output, self.namespace());
        let has_lost_key = |draw: &Draw| draw.value["Key"] == LOST_KEY;
        let writes_lost_key =
            traced.spots.iter().any(|spot| spot.part == "Key" && has_lost_key(&traced.draws[spot.draw]));
        if !output.calls.lacks_a_key && !writes_lost_key {
            return Ok(output);
        }
        // All that they have signed is renewed with them, as its signer changes.
        kept.retain(|_, draw| !has_lost_key(draw));
        self.run(&kept)
    }

    fn run(&self, kept: &Kept) -> Result<RunOutput, ToolError> {
        let run = Run {
            values: &self.values,
            secrets: if self.has_secret_values { Secrets::Real } else { Secrets::None },
            revision: self.revision,
            is_upgrade: self.is_upgrade,
            chance: Chance::Real { kept: kept.clone(), now: self.now },
            sight: self.sight.clone(),
        };
        let failed = match template::run(&self.preview.job, &run) {
            Ok(output) => return Ok(output),
            Err(failed) => failed,
        };
        let knows_secrets = self.has_secret_values || failed.calls.has_found_secrets || !failed.calls.draws.is_empty();
        if !knows_secrets || !matches!(failed.error, ToolError::Refused(_)) {
            return Err(failed.error);
        }
        // Helm's message can quote a value. That of a run which knows none can be shown.
        let withheld = "it does not render with its secret values; the message is withheld, as it may quote one";
        Err(self.run_with_stand_ins(true).err().unwrap_or(ToolError::Refused(withheld.into())))
    }

    /// The same run with nothing secret in it.
    pub fn run_with_stand_ins(&self, sees_member: bool) -> Result<RunOutput, ToolError> {
        let (values, secrets) = sealed::with_stand_ins(&self.preview.job, StandIns::First)?;
        let sight = if sees_member { Sight::Scrambled(self.member.clone()) } else { Sight::Nothing };
        let run = Run { revision: self.revision, is_upgrade: self.is_upgrade, sight, ..Run::new(&values, secrets) };
        Ok(template::run(&self.preview.job, &run)?)
    }

    /// The live forms of the objects that depend on chance.
    pub fn live(&self, new: &Traced, objects: &Objects) -> Result<Live, ToolError> {
        let with_draws = new.spots.iter().map(|spot| &new.fields[spot.field].place);
        let wanted: BTreeSet<_> = with_draws.chain(self.preview.by_chance.keys()).map(|place| &place.object).collect();
        let mut found = Objects::new();
        for (identity, object) in objects {
            let full = in_namespace(identity, self.namespace());
            if wanted.contains(&full) {
                let lookup = Lookup::new(text(&object["apiVersion"]), &full.kind.kind, &full.namespace, &full.name);
                let live = self.member.get_blocking(&lookup).map_err(|cause| anyhow!(cause))?;
                found.extend((!live.is_null()).then(|| (identity.clone(), live)));
            }
        }
        Ok(Live { traced: Traced::new(Vec::new(), &found, self.namespace()), objects: found })
    }
}
