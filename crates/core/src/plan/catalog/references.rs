//! What a template refers to, and which variant of that is meant.

use serde_json::Value;

use crate::api::identity::{BindingKey, GroupKind, Identity};
use crate::api::kinds;
use crate::api::object::Head;
use crate::api::selector::LabelSelector;
use crate::desired::Template;
use crate::interpret::{Dependency, flux, references_of};
use crate::paths::is_within;

#[derive(Clone, PartialEq)]
pub struct Reference {
    /// With an empty name, it stands for each object of that kind and namespace that `selector` matches.
    pub identity: Identity,
    selector: Option<Box<LabelSelector>>,
}

impl Reference {
    pub fn new(dependency: Dependency) -> Self {
        let Dependency { api_version, kind, namespace, name, label_selector } = dependency;
        Self { identity: Identity::new(&api_version, &kind, &namespace, &name), selector: label_selector.map(Box::new) }
    }

    pub fn is_by_name(&self) -> bool {
        !self.identity.name.is_empty()
    }

    pub fn matches(&self, template: &Template) -> bool {
        if self.is_by_name() {
            return self.identity == template.identity;
        }
        self.identity.kind == template.identity.kind
            && self.identity.namespace == template.identity.namespace
            && self.selector.as_ref().is_none_or(|selector| selector.matches(|key| template.object.label(key)))
    }
}

/// Whether the built-in rules can find a reference in an object of this kind.
pub fn may_refer(kind: &GroupKind) -> bool {
    kinds::pod_spec_pointer(kind).is_some() || flux::is_flux(kind) || &*kind.kind == "Ingress"
}

/// By the built-in rules.
pub fn references_in(object: &Value) -> Box<[Reference]> {
    references_of(object).into_iter().map(Reference::new).collect()
}

/// Of an object's variants, the one from the nearest folder around the file that refers to it.
pub fn nearest<'v, T>(variants: &[&'v T], key_of: impl Fn(&T) -> &BindingKey, from_file: &str) -> Option<&'v T> {
    if let [only] = variants {
        return Some(only);
    }
    variants.iter().rfind(|variant| is_within(from_file, &key_of(variant).path)).copied()
}
