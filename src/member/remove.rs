//! Deleting one object, or letting go of it.

use std::sync::Arc;

use http::Method;
use serde_json::{Value, json};

use super::api::{Api, ApiError, Call};
use super::apply::{Effect, PAUSED, UNREADABLE, conditional};
use super::fields::{Owner, owner};
use super::object::{is_paused, is_terminating};
use super::{Failure, Outcome};
use crate::api::identity::Identity;
use crate::api::json::annotation;
use crate::api::marks;
use crate::plan::{Manner, Removal};

const ATTEMPTS: usize = 8;

/// Deletes exactly the state of the object that was checked.
pub async fn delete(api: &Api, path: &str, live: &Value) -> Result<Value, ApiError> {
    let preconditions = conditional(Value::Null, live)["metadata"].take();
    api.json(Call::with_body(
        Method::DELETE,
        path,
        &json!({"propagationPolicy": "Background", "preconditions": preconditions}),
    ))
    .await
}

async fn release(api: &Api, path: &str, live: &Value) -> Result<Value, ApiError> {
    let patch =
        json!({"metadata": {"labels": {marks::FLEET: null}, "annotations": {marks::DIGEST: null, marks::STAMP: null}}});
    api.json(Call::merge_patch(path, &conditional(patch, live))).await
}

pub async fn run(api: Arc<Api>, path: String, removal: Removal, live: Value) -> Effect {
    let is_secret = Identity::of(&live).kind.is_secret();
    attempt(&api, &path, &removal, live).await.unwrap_or_else(|error| {
        let cause =
            format!("cannot be pruned: {}", if is_secret { error.without_values() } else { error.message.clone() });
        Outcome::Failed(Failure {
            transient: error.is_transient(),
            ..Failure::lasting(cause, "it will be tried again")
        })
        .into()
    })
}

async fn attempt(api: &Api, path: &str, removal: &Removal, mut live: Value) -> Result<Effect, ApiError> {
    let done = |wrote| Effect { outcome: Outcome::Done(String::new()), object: None, wrote, is_new: false };
    if live["metadata"].is_null() {
        return Err(ApiError::unanswered(UNREADABLE));
    }
    for _ in 0..ATTEMPTS {
        if live["metadata"]["uid"] != removal.uid
            || owner(&live, &api.access.fleet) != Owner::Us
            || is_terminating(&live)
        {
            return Ok(done(false));
        }
        if is_paused(&live) {
            return Ok(Outcome::Held(PAUSED.into()).into());
        }
        let is_exempt = removal.manner == Manner::Release || annotation(&live, marks::PRUNE) == Some("disabled");
        match if is_exempt { release(api, path, &live).await } else { delete(api, path, &live).await } {
            Ok(_) => return Ok(done(true)),
            Err(ApiError { code: 404 | 409, .. }) => live = api.find(path).await?.unwrap_or_default(),
            Err(error) => return Err(error),
        }
    }
    Err(ApiError::unanswered("the object keeps changing"))
}
