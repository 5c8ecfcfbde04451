//! Deleting or orphaning one object.
//!
//! Takes a [`RemoveRequest`] and returns a [`Reply`]. Only the uid that the removal names is touched, only while the
//! object is ours, and it is deleted only if an approval covers everything that would go with it.

use std::sync::Arc;

use flotilla_core::api::identity::Identity;
use flotilla_core::api::marks::{self, Stamp};
use flotilla_core::json::annotation;
use flotilla_core::plan::{ObservedObject, RemovalMode, Survey};
use flotilla_core::problem::Code;
use http::Method;
use serde_json::{Value, json};

use super::fields::{Owner, owner};
use super::messages::{Failure, Outcome};
use super::object::{is_paused, is_terminating};
use super::request::{PAUSED, RemoveRequest, Reply, UNREADABLE, WRITE_ATTEMPTS, Written, conditional};
use super::survey::{OwnedCache, Surveyor};
use crate::client::{Api, ApiError, Call};

pub async fn run(api: Arc<Api>, cache: OwnedCache, request: RemoveRequest) -> Reply {
    let is_secret = Identity::of(&request.live).kind.is_secret() || Stamp::on(&request.live).hidden;
    let surveyor = Surveyor::new(api.clone(), request.allowance.discovery.clone(), cache);
    remove(&api, &surveyor, request).await.unwrap_or_else(|error| {
        let message = if is_secret { error.without_values() } else { error.message.clone() };
        let failure =
            Failure::permanent(Code::PruneFailed, format!("cannot be pruned: {message}"), "it will be tried again");
        Outcome::failed(Failure { transient: error.is_transient(), ..failure }).into()
    })
}

async fn remove(api: &Api, surveyor: &Surveyor, request: RemoveRequest) -> Result<Reply, ApiError> {
    let RemoveRequest { path, removal, mut live, allowance } = request;
    if live["metadata"].is_null() {
        return Err(ApiError::unanswered(UNREADABLE));
    }
    let planned_guard = ObservedObject::marked_on(&live).guard;
    for _ in 0..WRITE_ATTEMPTS {
        let is_the_named_object = live["metadata"]["uid"] == removal.uid;
        if !is_the_named_object || owner(&live, &api.access.fleet) != Owner::Us || is_terminating(&live) {
            return Ok(Outcome::Done(String::new()).into());
        }
        if is_paused(&live) {
            return Ok(Outcome::Held(PAUSED.into()).into());
        }
        let must_stay = removal.mode == RemovalMode::Orphan || annotation(&live, marks::PRUNE) == Some("disabled");
        let result = if must_stay {
            orphan(api, &path, &live).await
        } else {
            // The plan has not seen this state of the object, and may hold the deletion once it has.
            if ObservedObject::marked_on(&live).guard != planned_guard {
                return Ok(Outcome::Held("its protection has just changed".into()).into());
            }
            let collateral = surveyor.collateral(&live).await?;
            if !allowance.approved.covers(&collateral) {
                let outcome = Outcome::Held(format!("deleting it would take along {collateral}"));
                let survey = Survey { collateral, refused_update: None };
                return Ok(Reply { survey: Some(Box::new(survey)), ..outcome.into() });
            }
            delete(api, &path, &live).await
        };
        match result {
            Ok(_) => return Ok(Reply { written: Some(Written::Removed), ..Outcome::Done(String::new()).into() }),
            // An object that is gone reads as null, which has no uid and so ends the loop.
            Err(ApiError { code: 404 | 409, .. }) => live = api.find(&path).await?.unwrap_or_default(),
            Err(error) => return Err(error),
        }
    }
    Err(ApiError::unanswered("the object keeps changing"))
}

/// Deletes exactly the state of the object that was checked.
pub async fn delete(api: &Api, path: &str, live: &Value) -> Result<Value, ApiError> {
    let preconditions = conditional(Value::Null, live)["metadata"].take();
    let options = json!({"propagationPolicy": "Background", "preconditions": preconditions});
    api.json(Call::with_body(Method::DELETE, path, &options)).await
}

/// Leaves the object in place, and takes our marks off it.
async fn orphan(api: &Api, path: &str, live: &Value) -> Result<Value, ApiError> {
    let patch =
        json!({"metadata": {"labels": {marks::FLEET: null}, "annotations": {marks::DIGEST: null, marks::STAMP: null}}});
    api.json(Call::merge_patch(path, &conditional(patch, live))).await
}
