//! The answers of one run of Helm. Takes each call as the chart makes it, and keeps a list of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use flotilla_core::api::release_record::Draw;
use flotilla_core::desired::Lookup;
use flotilla_core::json::text;
use flotilla_core::time::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::draws::{DrawKey, Drawn, LOST_KEY, key_of};
use super::member_view::{MemberView, has_secrets, scramble};
use super::stand_ins::StandIns;
use crate::load::helm::encoding::decoded;
use crate::load::helm::instrument::functions::Random;
use crate::load::helm::instrument::rewrite;

/// Far above a password for each of a chart's users.
const DRAW_LIMIT: usize = 2000;

/// Where random values and the time come from.
#[derive(Clone)]
pub enum Chance {
    StandIns(StandIns),
    /// Helm makes each value that is not among those to keep.
    Real {
        kept: BTreeMap<DrawKey, Draw>,
        now: Timestamp,
    },
}

/// What `lookup` finds.
#[derive(Clone)]
pub enum Sight {
    Nothing,
    /// The member's objects, with other values in their secrets.
    Scrambled(Arc<MemberView>),
    Real(Arc<MemberView>),
}

/// What a run has asked for.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Calls {
    pub draws: Vec<Drawn>,
    pub lookups: Vec<Lookup>,
    pub has_read_clock: bool,
    pub has_found_objects: bool,
    pub has_found_secrets: bool,
    /// A certificate had to be signed by an authority whose key is lost, so the output is of no use.
    pub lacks_a_key: bool,
}

impl Calls {
    pub fn has_chance(&self) -> bool {
        self.has_read_clock || !self.draws.is_empty()
    }
}

pub struct Session {
    chance: Chance,
    sight: Sight,
    revision: u32,
    /// What has come so far of a text for `tpl`, in base64.
    pieces: String,
    pub calls: Calls,
    /// Why a call could not be answered.
    pub failure: Option<String>,
}

impl Session {
    pub fn new(chance: Chance, sight: Sight, revision: u32) -> Self {
        Self { chance, sight, revision, pieces: String::new(), calls: Calls::default(), failure: None }
    }

    /// `call` is the template's file, the function and its arguments. With `None`, Helm is to make the value and say what
    /// it `drew`.
    pub async fn answer(&mut self, call: &[Value]) -> Result<Option<Value>, String> {
        let [file, function, arguments @ ..] = call else { return Err("a call has no function".into()) };
        let file = text(file);
        Ok(Some(match (text(function), arguments) {
            ("revision", _) => self.revision.into(),
            ("now", _) => self.now().into(),
            ("lookup", [api_version, kind, namespace, name]) => {
                self.lookup(Lookup::new(text(api_version), text(kind), text(namespace), text(name))).await?
            }
            ("piece", [encoded]) => {
                self.pieces += text(encoded);
                "".into()
            }
            ("tpl", []) => {
                let written = decoded(&std::mem::take(&mut self.pieces)).ok_or("it gives `tpl` what is not text")?;
                rewrite(&written, file, true).map_or(written, |new| new.text).into()
            }
            ("drew", [value]) => {
                self.calls.draws.last_mut().ok_or("nothing was to be drawn")?.draw.value = value.clone();
                value.clone()
            }
            (name, _) => match Random::named(name).filter(|function| function.arity == arguments.len()) {
                Some(function) => return self.draw(file, function, arguments),
                None => return Err(format!("{file} calls {name} with a wrong number of arguments")),
            },
        }))
    }

    fn now(&mut self) -> String {
        self.calls.has_read_clock = true;
        match &self.chance {
            Chance::StandIns(stand_ins) => stand_ins.time().into(),
            Chance::Real { now, .. } => format!("{now:.0}"),
        }
    }

    async fn lookup(&mut self, lookup: Lookup) -> Result<Value, String> {
        let mut found = match &self.sight {
            Sight::Nothing => Value::Null,
            Sight::Scrambled(member) | Sight::Real(member) => member.get(&lookup).await?,
        };
        if !self.calls.lookups.contains(&lookup) {
            self.calls.lookups.push(lookup);
        }
        if found.is_null() {
            return Ok(json!({}));
        }
        self.calls.has_found_objects = true;
        self.calls.has_found_secrets |= has_secrets(&found);
        if matches!(self.sight, Sight::Scrambled(_)) {
            scramble(&mut found);
        }
        Ok(found)
    }

    fn draw(&mut self, file: &str, function: &Random, arguments: &[Value]) -> Result<Option<Value>, String> {
        let earlier = &self.calls.draws;
        if earlier.len() >= DRAW_LIMIT {
            return Err(format!("it generates more than {DRAW_LIMIT} values"));
        }
        let mut drawn = Drawn::new(file, function, arguments, earlier);
        let count = earlier.iter().filter(|other| other.draw.recipe == drawn.draw.recipe).count();
        let value = match &self.chance {
            Chance::StandIns(stand_ins) => Some(stand_ins.value(&drawn, count)),
            Chance::Real { kept, now } => {
                let kept = kept.get(&key_of(&drawn.draw)).filter(|kept| drawn.can_keep(kept, *now));
                drawn.draw.drawn_at = kept.map_or(*now, |kept| kept.drawn_at);
                let lacks_key = kept.is_none() && drawn.authority().is_some_and(|signer| signer["Key"] == LOST_KEY);
                self.calls.lacks_a_key |= lacks_key;
                if lacks_key { Some(StandIns::First.value(&drawn, count)) } else { kept.map(|kept| kept.value.clone()) }
            }
        };
        drawn.draw.value = value.clone().unwrap_or_default();
        self.calls.draws.push(drawn);
        Ok(value)
    }
}
