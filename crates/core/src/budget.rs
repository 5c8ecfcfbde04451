//! Limits for a whole revision. Each file is limited too, but many small files must not add up to exhaust memory.

use std::ops::{Add, Sub};

use crate::problem::{Code, Location, Problem};

const TEXT_LIMIT: usize = 1 << 30;
/// Ten thousand files that each share their labels through an anchor take a tenth of this.
const ALIAS_LIMIT: usize = 128 << 20;

/// What reading something takes, in bytes.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub text: usize,
    /// The memory that YAML aliases expand to.
    pub aliases: usize,
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { text: self.text + other.text, aliases: self.aliases + other.aliases }
    }
}

impl Sub for Cost {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { text: self.text - other.text, aliases: self.aliases - other.aliases }
    }
}

impl Cost {
    pub fn is_too_high(self) -> bool {
        self.text > TEXT_LIMIT || self.aliases > ALIAS_LIMIT
    }
}

/// What a revision has cost so far. Readers charge it for cached files too, so the verdict does not depend on what
/// was read before, and they stop once it is exhausted.
#[derive(Default)]
pub struct Budget {
    pub spent: Cost,
    /// Names the file at which a limit was passed.
    pub refusal: Option<Problem>,
}

impl Budget {
    /// Adds a file's cost, and refuses the revision at the first file that passes a limit.
    pub fn charge(&mut self, file: &str, cost: Cost) {
        self.spent = self.spent + cost;
        if self.is_exhausted() || !self.spent.is_too_high() {
            return;
        }
        let at = Location::file(file);
        self.refusal = Some(if self.spent.aliases > ALIAS_LIMIT {
            let cause = format!("with this file, the revision's aliases expand to more than {} MiB", ALIAS_LIMIT >> 20);
            Problem::error(Code::TooManyAliases, &at, cause, "use fewer nested aliases, here and in other files")
        } else {
            let cause = format!("with this file, the revision's manifests total more than {} GiB", TEXT_LIMIT >> 30);
            Problem::error(Code::LimitExceeded, &at, cause, "narrow it with --path")
        });
    }

    pub fn is_exhausted(&self) -> bool {
        self.refusal.is_some()
    }
}
