//! A draw: one call of a random function, with its result.

use flotilla_core::api::release_record::Draw;
use flotilla_core::digest::Digest;
use flotilla_core::json::text;
use flotilla_core::time::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::load::helm::instrument::functions::{Class, Random};

/// Stands for the key of a certificate that was read from a member, and whose key is not there.
pub const LOST_KEY: &str = "flotilla-lost-key";
const DAY_SECONDS: i64 = 24 * 3600;

/// Tells a run's draws apart, and finds the same call in another run.
pub type DrawKey = (String, String, usize);

pub fn key_of(draw: &Draw) -> DrawKey {
    (draw.file.clone(), draw.recipe.clone(), draw.position)
}

pub fn class_of(draw: &Draw) -> Class {
    Random::named(&draw.function).map_or(Class::Password, |function| function.class)
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Drawn {
    pub draw: Draw,
    pub arguments: Vec<Value>,
}

impl Drawn {
    /// It has no value yet. `earlier` are the run's draws so far. Members store both digests, so they are format.
    pub fn new(file: &str, function: &Random, arguments: &[Value], earlier: &[Self]) -> Self {
        let own_count = match function.class {
            Class::Certificate(days) => arguments.len().min(days + 1),
            Class::Password | Class::Hash => arguments.len(),
        };
        let (own, signers) = arguments.split_at(own_count);
        let recipe = Digest::of(&(function.name, own)).short();
        let position = earlier.iter().filter(|other| other.draw.file == file && other.draw.recipe == recipe).count();
        let draw = Draw {
            file: file.into(),
            function: function.name.into(),
            recipe,
            position,
            signer: signer_digest(signers),
            ..Draw::default()
        };
        Self { draw, arguments: arguments.to_vec() }
    }

    /// The certificate authority that signs it.
    pub fn authority(&self) -> Option<&Value> {
        self.arguments.get(Random::named(&self.draw.function)?.authority()?)
    }

    /// Whether an earlier result serves for this call. Helm would renew a certificate at each upgrade, so one that has
    /// passed half its lifetime does not.
    pub fn can_keep(&self, earlier: &Draw, now: Timestamp) -> bool {
        let is_fresh = match class_of(&self.draw) {
            Class::Certificate(days) => {
                let days = self.arguments.get(days).and_then(Value::as_i64).unwrap_or_default();
                now.as_second() - earlier.drawn_at.as_second() < days.saturating_mul(DAY_SECONDS / 2)
            }
            Class::Password | Class::Hash => true,
        };
        is_fresh && earlier.recipe == self.draw.recipe && earlier.signer == self.draw.signer
    }
}

/// An authority counts by its certificate, since its key may be lost.
pub fn signer_digest(signers: &[Value]) -> String {
    let texts: Vec<_> = signers.iter().map(|signer| text(signer.get("Cert").unwrap_or(signer))).collect();
    if texts.is_empty() { String::new() } else { Digest::of(&texts).short() }
}
