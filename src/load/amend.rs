//! Following an edit of plain templates without assembling the whole revision again.

use std::sync::Arc;

use super::config::{Config, Configured};
use super::manifest::Manifest;
use super::{Contents, Desired, OverridePolicy, ParsedFile, Policy, Template};
use crate::api::identity::Identity;
use crate::api::marks::DEPENDS_ON;
use crate::api::object::Head;

/// What takes the place of the objects in edited files. Its policies differ from the old ones only in their lines.
#[derive(Default)]
pub struct Amendment {
    pub templates: Vec<Arc<Template>>,
    policies: Vec<Arc<Policy>>,
    overrides: Vec<Arc<OverridePolicy>>,
}

impl Amendment {
    /// `desired` is assembled from `old`. `None` if the change could bear on anything but the edited templates.
    pub fn between(desired: &Desired, old: &Contents, new: &Contents) -> Option<Self> {
        let releases = |contents: &Contents| {
            contents
                .releases
                .iter()
                .map(|(release, _)| (release.digest, release.origin.at.clone(), release.vault.has_failed()))
                .collect::<Vec<_>>()
        };
        (old.files.len() == new.files.len() && old.problems == new.problems && releases(old) == releases(new))
            .then_some(())?;
        let mut amendment = Self::default();
        for (old, new) in old.files.iter().zip(new.files.iter()).filter(|(old, new)| !Arc::ptr_eq(old, new)) {
            amendment.add_file(desired, old, new)?;
        }
        Some(amendment)
    }

    fn add_file(&mut self, desired: &Desired, old: &ParsedFile, new: &ParsedFile) -> Option<()> {
        let shape = |file: &ParsedFile| (file.templates.len(), file.configs.len());
        let is_plain = |file: &ParsedFile| file.problems.is_empty() && file.releases.is_empty() && !file.is_locked;
        let has_warning = desired.problems.iter().any(|problem| *problem.at.file == *old.path);
        (old.path == new.path && shape(old) == shape(new) && is_plain(old) && is_plain(new) && !has_warning)
            .then_some(())?;
        for pair in old.configs.iter().zip(&new.configs) {
            match pair {
                (Config::Policy(old), Config::Policy(new)) => self.policies.extend(moved(&desired.policies, old, new)?),
                (Config::Override(old), Config::Override(new)) => {
                    self.overrides.extend(moved(&desired.overrides, old, new)?)
                }
                _ => return None,
            }
        }
        old.templates.iter().zip(&new.templates).try_for_each(|(old, new)| self.add_template(desired, old, new))
    }

    fn add_template(&mut self, desired: &Desired, old: &Manifest, new: &Manifest) -> Option<()> {
        let written = Identity::of_head(&old.object);
        let is_alike = written == Identity::of_head(&new.object)
            && old.object.annotation(DEPENDS_ON) == new.object.annotation(DEPENDS_ON);
        (is_alike && !written.kind.is_crd()).then_some(())?;
        // Its scope was settled when the revision was assembled.
        let homes = [&*written.namespace, "default", ""]
            .map(|namespace| Identity { namespace: namespace.into(), ..written.clone() });
        let known = homes
            .iter()
            .flat_map(|identity| desired.templates_of(identity))
            .find(|known| known.origin.at == old.origin.at);
        (old.digest == new.digest || homes.iter().all(|identity| !desired.repeated.contains(identity))).then_some(())?;
        let Some(known) = known else { return (old.digest == new.digest).then_some(()) };
        let remade = |manifest| {
            Template::new(
                manifest,
                Some(!known.identity.namespace.is_empty()),
                "default",
                known.file.clone(),
                known.variant.clone(),
            )
        };
        // Lines do not tell a kustomization's objects apart.
        (remade(old).digest == known.digest).then(|| self.templates.push(Arc::new(remade(new))))
    }

    /// `desired` may have its releases expanded.
    pub fn applied_to(&self, desired: &Desired) -> Desired {
        let mut desired = desired.clone();
        for new in &self.templates {
            let start = desired.templates.partition_point(|template| template.identity < new.identity);
            let mut variants = desired.templates[start..].iter_mut().take_while(|old| old.identity == new.identity);
            variants
                .find(|old| old.variant == new.variant && old.file == new.file && old.part.is_none())
                .into_iter()
                .for_each(|old| *old = new.clone());
        }
        replace(&mut desired.policies, &self.policies);
        replace(&mut desired.overrides, &self.overrides);
        desired
    }
}

fn position<T>(all: &[Arc<Configured<T>>], one: &Configured<T>) -> Option<usize> {
    all.binary_search_by(|other| (&other.identity, &other.path).cmp(&(&one.identity, &one.path))).ok()
}

/// The new one, unless an equal one in another file counts in its place.
fn moved<T>(
    all: &[Arc<Configured<T>>],
    old: &Arc<Configured<T>>,
    new: &Arc<Configured<T>>,
) -> Option<Option<Arc<Configured<T>>>> {
    (old.digest == new.digest).then_some(())?;
    Some(Arc::ptr_eq(&all[position(all, old)?], old).then(|| new.clone()))
}

fn replace<T>(all: &mut [Arc<Configured<T>>], new: &[Arc<Configured<T>>]) {
    for one in new {
        position(all, one).into_iter().for_each(|index| all[index] = one.clone());
    }
}
