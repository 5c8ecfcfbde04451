//! Reading and patching untyped objects. Nothing here panics, whatever shape an object has.

mod fields;
mod patching;
mod pointers;

pub use fields::{
    annotation, condition, condition_holds, controller, depth, entries, is_blank, items, label, map_at, number,
    remove_key, string_map, text,
};
pub use patching::{Operator, PatchError, keep_values, patch};
pub use pointers::{counterpart, differences, escape_step, strings};

pub(crate) use fields::strings_mut;
pub(crate) use pointers::{field_path, is_pointer};
