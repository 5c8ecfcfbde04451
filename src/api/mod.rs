//! The kinds that Flotilla reads and writes, their validation, and the small value types they share.

pub mod allow_list;
pub mod binding;
pub mod cluster;
pub mod digest;
pub mod fleet;
pub mod identity;
pub mod image;
pub mod interpreter;
pub mod json;
pub mod jsonpath;
pub mod kinds;
pub mod map;
pub mod marks;
pub mod masks;
pub mod names;
pub mod notes;
pub mod notification;
pub mod object;
pub mod overrides;
pub mod placement;
pub mod prerequisite;
pub mod problem;
pub mod progress;
pub mod propagation;
pub mod quantity;
pub mod registry;
pub mod release;
pub mod rollout;
pub mod selector;
pub mod services;
pub mod shared;
pub mod taint;
pub mod ticket;
pub mod time;
pub mod variables;
pub mod window;

/// For `skip_serializing_if`, so that published objects carry no noise.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
