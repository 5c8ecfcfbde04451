//! From a server's refusal of a work to a failure with a hint. The failure never quotes a secret value.

use flotilla_core::api::identity::Identity;
use flotilla_core::api::marks::Stamp;
use flotilla_core::plan::{Recreate, Work};
use flotilla_core::problem::Code;
use serde_json::Value;

use super::messages::Failure;
use crate::client::ApiError;

/// Kubernetes has no reason code for this, and each kind has its own words.
pub fn is_about_immutable_field(error: &ApiError) -> bool {
    let phrases = [
        "immutable",
        "may not change once set",
        "cannot change roleRef",
        "updates to statefulset spec",
        "pod updates may not change",
        "are forbidden",
        "may not be changed",
    ];
    error.code == 422 && !is_about_uid(error) && phrases.iter().any(|phrase| error.message.contains(phrase))
}

/// Whether the object was changed or replaced between our read and our write.
pub fn is_conflict(error: &ApiError) -> bool {
    error.code == 409 || is_about_uid(error)
}

fn is_about_uid(error: &ApiError) -> bool {
    error.message.contains("metadata.uid")
}

pub fn explain(error: &ApiError, identity: &Identity, work: &Work, live: Option<&Value>) -> Failure {
    let is_about_access = matches!(error.code, 401 | 403) && error.message.contains("cannot patch resource");
    let has_hidden_values = work.manifest.is_sealed || work.manifest.is_generated;
    // A refusal can quote the live object as well as the manifest.
    let had_hidden_values = live.is_some_and(|live| Stamp::on(live).hidden);
    let is_secret = identity.kind.is_secret() || has_hidden_values || had_hidden_values;
    let cause = if is_secret && !is_about_access { error.without_values() } else { error.message.clone() };

    if error.message.contains("duplicate entries for key") {
        Failure::permanent(Code::ApplyFailed, cause, "remove the repeated entry: server-side apply does not allow it")
    } else if error.message.contains("failed to create typed patch object") {
        Failure::permanent(Code::ApplyFailed, cause, "correct the field's name or type")
    } else if is_about_immutable_field(error) {
        explain_immutable(&cause, work.recreate)
    } else if error.is_transient() {
        Failure::transient(Code::ApplyFailed, cause, "it will be tried again")
    } else {
        Failure::permanent(Code::ApplyFailed, cause, "correct the manifest, or the member's policy or permissions")
    }
}

fn explain_immutable(cause: &str, recreate: Recreate) -> Failure {
    if recreate == Recreate::NeedsApproval {
        let hint = "recreating it loses data; if that is meant, run `flotilla approve`";
        return Failure::permanent(
            Code::ImmutableField,
            format!("an immutable field changed, and the prune brake holds its recreation: {cause}"),
            hint,
        );
    }
    let hint =
        "revert the field, rename the object, or annotate it `flotilla.dev/recreate: \"true\"` to delete and create it";
    Failure::permanent(Code::ImmutableField, format!("an immutable field changed: {cause}"), hint)
}
