//! The kinds that Flotilla reads and writes, their validation, and the small value types they share.
//!
//! Nothing here looks at more than one object. The serde names and the order of fields are format: users write them,
//! members and the status branch store them, and some are hashed (see [`crate::digest`]). The doc comments of types
//! that derive `JsonSchema` are published, in `docs/openapi.json` and by `flotilla schema`.

pub mod affinity;

pub mod approval;
pub mod binding;
pub mod checkpoint;
pub mod cluster;
mod cluster_status;
pub mod fleet;
pub mod identity;
pub mod ids;
pub mod image;
pub mod interpreter;
pub mod kinds;
pub mod marks;
pub mod names;
pub mod notification;
pub mod object;
pub mod overrides;
pub mod placement;
pub(crate) mod placement_digest;
pub mod prerequisite;
pub mod progress;
pub mod propagation;
pub mod quantity;
pub mod registry;
pub mod release;
pub mod release_record;
pub mod rollout;
pub mod selector;
pub mod services;
pub mod taint;
pub mod taint_policy;
pub mod values;
pub mod variables;
pub mod window;

/// For `skip_serializing_if`, so that published objects carry no noise.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
