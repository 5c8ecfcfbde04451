//! Signs decisions, and drops those that lack a required signature.
//!
//! Each decision has a signature of its own, since the reconciler copies decisions into commits that are not signed.
//! The signed payloads are a stored format: a change to their text would invalidate every stored signature.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use flotilla_core::api::approval::Approval;
use flotilla_core::api::progress::Decision;
use flotilla_core::problem::printable;
use flotilla_repo::source::{Signers, sign};

use super::decisions::{Entry, RecordedDecisions};

/// How soon a key that is withdrawn stops counting.
const RECHECK_AFTER: Duration = Duration::from_secs(60);

/// No commit or tag starts this way, so neither kind of signature can pass for the other.
fn decision_payload(fleet: &str, rollout: &str, decision: &Decision) -> String {
    format!("flotilla decision\nfleet {fleet}\nrollout {rollout}\n{}\n", decision.digest())
}

fn approval_payload(fleet: &str, approval: &Approval) -> String {
    format!("flotilla approval\nfleet {fleet}\n{}\n", approval.digest())
}

/// Signs with the key that Git would sign a commit with in `folder`.
pub fn add_signature(entry: &mut Entry, fleet: &str, folder: &Path) -> Result<()> {
    match entry {
        Entry::Rollout { name, decision } => {
            decision.signature = sign(folder, &decision_payload(fleet, name, decision))?
        }
        Entry::Approval { approval, .. } => approval.signature = sign(folder, &approval_payload(fleet, approval))?,
    }
    Ok(())
}

#[derive(PartialEq, Eq, Hash)]
struct SignedPayload {
    payload: String,
    signature: String,
}

struct CheckResult {
    is_valid: bool,
    checked_at: Instant,
}

pub struct Verifier {
    signers: Signers,
    fleet: String,
    /// Each check runs a program, so results are kept for a while.
    results: HashMap<SignedPayload, CheckResult>,
}

impl Verifier {
    pub fn new(signers: Signers, fleet: &str) -> Self {
        Self { signers, fleet: fleet.into(), results: HashMap::new() }
    }

    /// The decisions that count, and a line about each that does not.
    pub fn keep_signed(&mut self, mut decided: RecordedDecisions) -> (RecordedDecisions, Vec<String>) {
        let mut ignored = Vec::new();
        if !self.signers.are_required() {
            return (decided, ignored);
        }
        self.results.retain(|_, result| result.checked_at.elapsed() < RECHECK_AFTER);
        for (name, list) in &mut decided.rollouts {
            list.retain_mut(|decision| {
                let payload = decision_payload(&self.fleet, name, decision);
                let is_signed = self.is_signed(payload, std::mem::take(&mut decision.signature));
                if !is_signed {
                    ignored.push(printable(&format!("rollout {name} was {decision}")));
                }
                is_signed
            });
        }
        decided.approvals.retain_mut(|approval| {
            let payload = approval_payload(&self.fleet, approval);
            let is_signed = self.is_signed(payload, std::mem::take(&mut approval.signature));
            if !is_signed {
                ignored.push(printable(&format!("deletions were approved by {} at {}", approval.by, approval.at)));
            }
            is_signed
        });
        (decided, ignored)
    }

    fn is_signed(&mut self, payload: String, signature: String) -> bool {
        if signature.is_empty() {
            return false;
        }
        let result =
            self.results.entry(SignedPayload { payload, signature }).or_insert_with_key(|signed| CheckResult {
                checked_at: Instant::now(),
                is_valid: self.signers.verify(signed.signature.as_bytes(), signed.payload.as_bytes()).is_ok(),
            });
        result.is_valid
    }
}
