//! Following an edit of plain templates without assembling the whole revision again.
//!
//! [`Amendment::between`] compares two revisions' contents. If it returns an amendment, applying that to the old
//! [`Desired`] gives what assembling the new revision would. Throughout this file, `None` means "assemble in full".

use std::sync::Arc;

use super::config::{Config, Configured, OverridePolicy, Policy};
use super::contents::{Contents, ParsedFile};
use super::manifest::Manifest;
use super::state::Desired;
use super::template::Template;
use crate::api::identity::Identity;
use crate::api::marks::DEPENDS_ON;
use crate::api::object::Head;

/// What takes the place of the objects in edited files. The policies differ from the old ones only in their lines.
#[derive(Default)]
pub struct Amendment {
    pub templates: Vec<Arc<Template>>,
    policies: Vec<Arc<Policy>>,
    overrides: Vec<Arc<OverridePolicy>>,
}

impl Amendment {
    /// `desired` is assembled from `old`. `None` if the change could affect anything but the edited templates.
    pub fn between(desired: &Desired, old: &Contents, new: &Contents) -> Option<Self> {
        if old.files.len() != new.files.len() || old.problems != new.problems || !have_same_releases(old, new) {
            return None;
        }
        let mut amendment = Self::default();
        for (old, new) in old.files.iter().zip(new.files.iter()).filter(|(old, new)| !Arc::ptr_eq(old, new)) {
            amendment.add_file(desired, old, new)?;
        }
        Some(amendment)
    }

    fn add_file(&mut self, desired: &Desired, old: &ParsedFile, new: &ParsedFile) -> Option<()> {
        let has_same_shape = old.path == new.path
            && old.templates.len() == new.templates.len()
            && old.configs.len() == new.configs.len();
        let is_plain = |file: &ParsedFile| file.problems.is_empty() && file.releases.is_empty() && !file.is_locked;
        // A warning would keep its old line number.
        let has_warning = desired.problems.iter().any(|problem| *problem.at.file == *old.path);
        if !has_same_shape || !is_plain(old) || !is_plain(new) || has_warning {
            return None;
        }
        for pair in old.configs.iter().zip(&new.configs) {
            match pair {
                (Config::Policy(old), Config::Policy(new)) => {
                    add_moved(&mut self.policies, &desired.policies, old, new)?
                }
                (Config::Override(old), Config::Override(new)) => {
                    add_moved(&mut self.overrides, &desired.overrides, old, new)?
                }
                _ => return None,
            }
        }
        for (old, new) in old.templates.iter().zip(&new.templates) {
            self.add_template(desired, old, new)?;
        }
        Some(())
    }

    fn add_template(&mut self, desired: &Desired, old: &Manifest, new: &Manifest) -> Option<()> {
        let written = Identity::of_head(&old.object);
        let is_alike = written == Identity::of_head(&new.object)
            && old.object.annotation(DEPENDS_ON) == new.object.annotation(DEPENDS_ON);
        // A CRD decides the scope of other templates.
        if !is_alike || written.kind.is_crd() {
            return None;
        }
        // Assembling may have defaulted or removed the namespace, so look under all three.
        let identities = [&*written.namespace, "default", ""]
            .map(|namespace| Identity { namespace: namespace.into(), ..written.clone() });
        let is_edited = old.digest != new.digest;
        if is_edited && identities.iter().any(|identity| desired.repeated.contains(identity)) {
            return None;
        }
        let mut candidates = identities.iter().flat_map(|identity| desired.templates_of(identity));
        let Some(known) = candidates.find(|known| known.origin.at == old.origin.at) else {
            // An equal template in another file counts in place of this one.
            return if is_edited { None } else { Some(()) };
        };
        let is_namespaced = !known.identity.namespace.is_empty();
        let template_of = |manifest| {
            Template::new(manifest, Some(is_namespaced), "default", known.file.clone(), known.variant.clone())
        };
        // All of a kustomization's objects have one location, so `known` may be another of them.
        if template_of(old).digest != known.digest {
            return None;
        }
        self.templates.push(Arc::new(template_of(new)));
        Some(())
    }

    /// `desired` may have its releases expanded.
    pub fn applied_to(&self, desired: &Desired) -> Desired {
        let mut desired = desired.clone();
        for new in &self.templates {
            let start = desired.templates.partition_point(|template| template.identity < new.identity);
            let mut variants = desired.templates[start..].iter_mut().take_while(|old| old.identity == new.identity);
            if let Some(old) =
                variants.find(|old| old.variant == new.variant && old.file == new.file && old.part.is_none())
            {
                *old = new.clone();
            }
        }
        replace(&mut desired.policies, &self.policies);
        replace(&mut desired.overrides, &self.overrides);
        desired
    }
}

fn have_same_releases(old: &Contents, new: &Contents) -> bool {
    old.releases.len() == new.releases.len()
        && old.releases.iter().zip(&new.releases).all(|((old, _), (new, _))| {
            old.digest == new.digest
                && old.origin.at == new.origin.at
                && old.vault.has_failed() == new.vault.has_failed()
        })
}

fn position<T>(all: &[Arc<Configured<T>>], one: &Configured<T>) -> Option<usize> {
    all.binary_search_by(|other| (&other.identity, &other.path).cmp(&(&one.identity, &one.path))).ok()
}

/// Adds a policy that has only moved within its file, unless an equal policy in another file counts in its place.
fn add_moved<T>(
    moved: &mut Vec<Arc<Configured<T>>>,
    all: &[Arc<Configured<T>>],
    old: &Arc<Configured<T>>,
    new: &Arc<Configured<T>>,
) -> Option<()> {
    if old.digest != new.digest {
        return None;
    }
    if Arc::ptr_eq(&all[position(all, old)?], old) {
        moved.push(new.clone());
    }
    Some(())
}

fn replace<T>(all: &mut [Arc<Configured<T>>], replacements: &[Arc<Configured<T>>]) {
    for new in replacements {
        if let Some(index) = position(all, new) {
            all[index] = new.clone();
        }
    }
}
