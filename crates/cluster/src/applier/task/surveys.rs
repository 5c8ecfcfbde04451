//! What each held deletion would take along, kept fresh for the planner.
//!
//! Takes the results of surveys, and returns the objects whose survey is missing or stale.

use std::collections::BTreeMap;
use std::time::Duration;

use flotilla_core::api::approval::Collateral;
use flotilla_core::api::identity::Identity;
use flotilla_core::plan::{Survey, WorkSet};
use tokio::time::Instant;

use super::effect::SurveySubject;
use super::event::Surveyed;
use crate::applier::cache::ObjectCache;

const FRESH_FOR: Duration = Duration::from_secs(30);
const RETRY_AFTER: Duration = Duration::from_secs(2);
/// How many objects one effect surveys.
const BATCH: usize = 100;

struct KnownSurvey {
    uid: String,
    survey: Survey,
    stale_at: Instant,
}

#[derive(Default)]
pub(super) struct Surveys {
    known: BTreeMap<Identity, KnownSurvey>,
    pub is_running: bool,
}

impl Surveys {
    pub fn put(&mut self, identity: Identity, uid: String, survey: Survey, now: Instant) {
        self.known.insert(identity, KnownSurvey { uid, survey, stale_at: now + FRESH_FOR });
    }

    pub fn finish(&mut self, batch: Vec<Surveyed>, now: Instant) {
        self.is_running = false;
        for Surveyed { identity, uid, result } in batch {
            let earlier = self.known.remove(&identity).filter(|known| known.uid == uid).map(|known| known.survey);
            let refused_update = earlier.as_ref().and_then(|survey| survey.refused_update);
            let fresh_for = if result.is_ok() { FRESH_FOR } else { RETRY_AFTER };
            let collateral = match (result, earlier) {
                (Ok(collateral), _) => collateral,
                (Err(_), Some(earlier)) => earlier.collateral,
                // Unknown must not read as "takes nothing along".
                (Err(_), None) => Collateral { unlisted: vec!["object".into()], ..Collateral::default() },
            };
            let survey = Survey { collateral, refused_update };
            self.known.insert(identity, KnownSurvey { uid, survey, stale_at: now + fresh_for });
        }
    }

    /// Drops the surveys of objects that have gone, stale ones that nobody asks for, and refusals of earlier works.
    pub fn forget_outdated(&mut self, work_set: &WorkSet, objects: &ObjectCache, now: Instant) {
        self.known.retain(|identity, known| {
            let is_there = objects.get(identity).is_some_and(|live| live.observed.uid == known.uid);
            let is_of_use = work_set.surveys.contains(identity) || known.stale_at > now;
            is_there && is_of_use
        });
        for (identity, known) in &mut self.known {
            let wanted = work_set.works.get(identity).map(|work| work.manifest.digest);
            if known.survey.refused_update != wanted {
                known.survey.refused_update = None;
            }
        }
    }

    pub fn next_batch(&self, work_set: &WorkSet, objects: &ObjectCache, now: Instant) -> Vec<SurveySubject> {
        let is_due = |identity: &&Identity| self.known.get(*identity).is_none_or(|known| known.stale_at <= now);
        let due = work_set.surveys.iter().filter(is_due).filter_map(|identity| objects.get(identity));
        due.take(BATCH)
            .map(|live| SurveySubject {
                identity: live.identity.clone(),
                uid: live.observed.uid.clone(),
                object: live.without_field_sets(),
            })
            .collect()
    }

    pub fn next_stale_at(&self) -> Option<Instant> {
        self.known.values().map(|known| known.stale_at).min()
    }

    /// Whether every existing object that the planner asks about has a survey.
    pub fn is_complete(&self, work_set: &WorkSet, objects: &ObjectCache) -> bool {
        work_set.surveys.iter().all(|identity| self.known.contains_key(identity) || objects.get(identity).is_none())
    }

    pub fn by_uid(&self) -> BTreeMap<String, Survey> {
        self.known.values().map(|known| (known.uid.clone(), known.survey.clone())).collect()
    }
}
