//! Comparing by address. Whatever has not changed keeps its allocation, so an address is enough to tell.

use std::ops::Deref;
use std::sync::Arc;

/// A value from the inputs or from an earlier stage. Two are equal only if they are the very same.
pub struct Ref<T>(pub Arc<T>);

impl<T> Ref<T> {
    pub fn to(value: &Arc<T>) -> Self {
        Self(value.clone())
    }
}

impl<T> Clone for Ref<T> {
    fn clone(&self) -> Self {
        Self::to(&self.0)
    }
}

impl<T> PartialEq for Ref<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> Deref for Ref<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// A part of a row that is worked out from the rest when first needed, and so is left out when rows are compared.
#[derive(Default)]
pub struct Cached<T>(pub T);

impl<T> PartialEq for Cached<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}
