//! Adding the objects that no file holds to a [`Desired`]: those of rendered charts, and derived Services.
//!
//! Takes the desired state as it is written, and how far each release is rendered. Only the identities that a change
//! touches are worked out again, and every other template stays the same `Arc`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::chart::{ClusterRender, Render};
use super::context::scope_defined_by;
use super::definitions::Definition;
use super::lists::{Differences, Splicer};
use super::services::{DerivedServices, bears_on_services};
use super::stand_ins::{RenderTemplates, stand_ins};
use super::state::{Desired, Scopes};
use super::template::{Release, ReleaseObject, RenderedRelease, Template};
use crate::api::identity::{BindingKey, GroupKind, Identity};
use crate::api::kinds;

/// How far one release is rendered.
#[derive(Clone)]
pub(crate) struct Rendering {
    pub rendered: Arc<RenderedRelease>,
    /// The render that workloads are scheduled by, usually with no overrides. Without it the release has no templates.
    pub base: Option<Arc<Render>>,
}

#[derive(Clone, Default)]
pub struct Expansion {
    /// `written` with the releases' objects and the derived Services among its templates.
    pub desired: Arc<Desired>,
    pub(crate) written: Arc<Desired>,
    releases: BTreeMap<BindingKey, Expanded>,
    /// For each object of a chart, the releases that have it.
    owners: BTreeMap<Identity, BTreeSet<BindingKey>>,
    services: DerivedServices,
}

#[derive(Clone)]
struct Expanded {
    rendering: Rendering,
    /// The scope that was taken for each kind that is not built in.
    scopes: Scopes,
    templates: BTreeMap<Identity, Arc<Template>>,
}

impl Expansion {
    /// Whether expanding could add anything.
    pub(crate) fn is_needed(written: &Desired) -> bool {
        !written.releases.is_empty() || written.templates.iter().any(|template| !template.derived_services().is_empty())
    }

    /// The last rendering of each release, in the order of `written.releases`.
    pub(crate) fn renderings(&self) -> impl Iterator<Item = &Rendering> {
        self.releases.values().map(|expanded| &expanded.rendering)
    }

    /// `None` if the release is new or has changed.
    pub(crate) fn rendered(&self, release: &Arc<Release>) -> Option<&RenderedRelease> {
        let rendered = &self.releases.get(&release.key())?.rendering.rendered;
        Arc::ptr_eq(&rendered.release, release).then_some(&**rendered)
    }

    /// `renderings` has one for each release that is new, and for any other that may have changed. `observed` is
    /// called only if there are renderings, or a release or a CRD has changed.
    pub(crate) fn update(
        &mut self,
        written: &Arc<Desired>,
        renderings: Vec<Rendering>,
        observed: impl FnOnce() -> Scopes,
    ) {
        let changes = Differences::between(&self.written.templates, &written.templates);
        let releases = Differences::between(&self.written.releases, &written.releases);
        self.written = written.clone();
        let mut touched: BTreeSet<_> = changes.all().map(|template| template.identity.clone()).collect();

        let has_other_crds = touched.iter().any(|identity| identity.kind.is_crd());
        if has_other_crds || !renderings.is_empty() || !releases.is_empty() {
            self.update_releases(&releases.gone, renderings, observed, &mut touched);
        }
        self.mark_shared(&touched);
        for identity in touched.iter().filter(|identity| bears_on_services(identity)).cloned().collect::<Vec<_>>() {
            let old = self.desired.templates_of(&identity);
            let new = self.templates_of(&identity);
            self.services.replace(&identity, old, &new, &mut touched);
        }
        self.desired = if self.releases.is_empty() && self.services.is_empty() {
            written.clone()
        } else {
            Arc::new(Desired {
                templates: self.patched_templates(&touched),
                rendered_releases: self.renderings().map(|rendering| rendering.rendered.clone()).collect(),
                ..Desired::clone(written)
            })
        };
    }

    fn update_releases(
        &mut self,
        gone: &[Arc<Release>],
        renderings: Vec<Rendering>,
        observed: impl FnOnce() -> Scopes,
        touched: &mut BTreeSet<Identity>,
    ) {
        for release in gone {
            self.remove_release(&release.key(), touched);
        }
        let mut pending = Vec::new();
        for rendering in renderings {
            let key = rendering.rendered.release.key();
            if !self.releases.get(&key).is_some_and(|known| known.rendering.is_same(&rendering)) {
                self.remove_release(&key, touched);
                pending.push(rendering);
            }
        }
        if self.releases.is_empty() && pending.is_empty() {
            return;
        }
        let scopes = self.scopes(&pending, observed());
        let is_outdated =
            |expanded: &Expanded| expanded.scopes.iter().any(|(kind, was)| scope_of(kind, &scopes) != *was);
        let outdated = self.releases.iter().filter(|(_, expanded)| is_outdated(expanded));
        for key in outdated.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            pending.extend(self.remove_release(&key, touched));
        }
        for rendering in pending {
            let key = rendering.rendered.release.key();
            let expanded = Expanded::new(rendering, &scopes);
            for identity in expanded.templates.keys() {
                self.owners.entry(identity.clone()).or_default().insert(key.clone());
                touched.insert(identity.clone());
            }
            self.releases.insert(key, expanded);
        }
    }

    fn remove_release(&mut self, key: &BindingKey, touched: &mut BTreeSet<Identity>) -> Option<Rendering> {
        let expanded = self.releases.remove(key)?;
        for identity in expanded.templates.into_keys() {
            if let Some(owners) = self.owners.get_mut(&identity) {
                owners.remove(key);
                if owners.is_empty() {
                    self.owners.remove(&identity);
                }
            }
            touched.insert(identity);
        }
        Some(expanded.rendering)
    }

    /// A CRD in a file outranks one in a chart, which outranks what members say.
    fn scopes(&self, pending: &[Rendering], mut scopes: Scopes) -> Scopes {
        let mut from_charts = Vec::new();
        for rendering in self.renderings().chain(pending) {
            let objects = rendering.renders().into_iter().flat_map(|render| &render.objects);
            for scope in objects.filter_map(|manifest| scope_defined_by(&manifest.object)) {
                from_charts.push((&rendering.rendered.release, scope));
            }
        }
        from_charts.sort_by_key(|(release, _)| release.key());
        scopes.extend(from_charts.into_iter().map(|(_, scope)| scope));
        scopes.extend(self.written.crds().iter().filter_map(|crd| scope_defined_by(&crd.object)));
        scopes
    }

    fn mark_shared(&mut self, touched: &BTreeSet<Identity>) {
        for identity in touched {
            let Some(owners) = self.owners.get(identity) else { continue };
            let is_shared = owners.len() > 1 || !self.written.templates_of(identity).is_empty();
            for owner in owners {
                let expanded = self.releases.get_mut(owner);
                if let Some(template) = expanded.and_then(|expanded| expanded.templates.get_mut(identity))
                    && template.part.as_ref().is_some_and(|part| part.is_shared != is_shared)
                    && let Some(part) = &mut Arc::make_mut(template).part
                {
                    part.is_shared = is_shared;
                }
            }
        }
    }

    /// Those of files and of charts, in order of variant.
    fn templates_of(&self, identity: &Identity) -> Vec<Arc<Template>> {
        let mut templates = self.written.templates_of(identity).to_vec();
        let owners = self.owners.get(identity).into_iter().flatten();
        templates.extend(owners.map(|owner| self.releases[owner].templates[identity].clone()));
        templates.sort_by(|a, b| a.variant.cmp(&b.variant));
        templates
    }

    fn patched_templates(&self, touched: &BTreeSet<Identity>) -> Vec<Arc<Template>> {
        let mut splicer = Splicer::new(&self.desired.templates);
        for identity in touched {
            let old = splicer.take(|template| template.identity.cmp(identity));
            let mut templates = self.templates_of(identity);
            for derived in self.services.derive(identity, |model| self.templates_of(model).into_iter().next()) {
                let known = old.iter().find(|old| old.variant == derived.variant && old.is_same(&derived));
                templates.push(known.cloned().unwrap_or_else(|| Arc::new(derived)));
            }
            templates.sort_by(|a, b| a.variant.cmp(&b.variant));
            for template in templates {
                splicer.put(template);
            }
        }
        splicer.finish()
    }
}

impl Rendering {
    /// Each cluster's render, and then the base. Neighbours that share a render give it once.
    pub fn renders(&self) -> Vec<&Arc<Render>> {
        let mut renders: Vec<_> = self.rendered.clusters.values().filter_map(ClusterRender::done).collect();
        renders.extend(&self.base);
        renders.dedup_by(|a, b| Arc::ptr_eq(a, b));
        renders
    }

    fn is_same(&self, other: &Self) -> bool {
        let one = &self.rendered;
        let two = &other.rendered;
        Arc::ptr_eq(&one.release, &two.release)
            && self.base.as_ref().map(Arc::as_ptr) == other.base.as_ref().map(Arc::as_ptr)
            && one.problems == two.problems
            && one.overridden == two.overridden
            && one.has_overridden_base == two.has_overridden_base
            && one.reads_objects == two.reads_objects
            && one.has_same_renders(two)
    }
}

fn scope_of(kind: &GroupKind, scopes: &Scopes) -> bool {
    scopes.get(kind).copied().unwrap_or(true)
}

impl Expanded {
    /// Makes a template for each object that the release has on any cluster.
    fn new(rendering: Rendering, known_scopes: &Scopes) -> Self {
        let mut scopes = Scopes::new();
        let Some(base) = &rendering.base else { return Self { rendering, scopes, templates: BTreeMap::new() } };
        let rendered = &rendering.rendered;
        let mut by_render: HashMap<*const Render, RenderTemplates> = HashMap::new();
        for render in rendering.renders() {
            by_render.entry(Arc::as_ptr(render)).or_insert_with(|| {
                let mut templates = BTreeMap::new();
                for manifest in &render.objects {
                    let kind = GroupKind::of_head(&manifest.object);
                    let is_namespaced = kinds::is_namespaced(&kind)
                        .unwrap_or_else(|| *scopes.entry(kind.clone()).or_insert(scope_of(&kind, known_scopes)));
                    let template =
                        Template::rendered(manifest, is_namespaced, &render.name.namespace, &rendered.release.template);
                    templates.insert(template.identity.clone(), Arc::new(template));
                }
                templates
            });
        }
        let is_all_known =
            !rendered.clusters.is_empty() && rendered.clusters.values().all(|render| render.done().is_some());
        let in_base = &by_render[&Arc::as_ptr(base)];
        let pairs: HashMap<_, _> = by_render.iter().map(|(render, own)| (*render, stand_ins(in_base, own))).collect();
        let mut stand_ins_of: BTreeMap<&Identity, BTreeMap<String, Identity>> = BTreeMap::new();
        let mut originals_of = stand_ins_of.clone();
        for (cluster, render) in &rendered.clusters {
            for (original, stand_in) in render.done().into_iter().flat_map(|render| &pairs[&Arc::as_ptr(render)]) {
                stand_ins_of.entry(original).or_default().insert(cluster.clone(), stand_in.clone());
                originals_of.entry(stand_in).or_default().insert(cluster.clone(), original.clone());
            }
        }
        let mut templates = BTreeMap::new();
        for identity in by_render.values().flat_map(BTreeMap::keys).collect::<BTreeSet<_>>() {
            let in_render = |render: &Arc<Render>| by_render[&Arc::as_ptr(render)].get(identity).cloned();
            let cluster_templates: BTreeMap<_, _> = rendered
                .clusters
                .iter()
                .filter_map(|(cluster, render)| Some((cluster.clone(), in_render(render.done()?))))
                .collect();
            let in_base = in_render(base);
            let in_any = cluster_templates.values().flatten().next().cloned();
            if in_any.is_none() && is_all_known && !stand_ins_of.contains_key(identity) {
                continue;
            }
            let part = ReleaseObject {
                release: rendered.release.clone(),
                rendered: rendered.clone(),
                is_in_base: in_base.is_some(),
                is_shared: false,
                cluster_templates,
                stand_ins: stand_ins_of.remove(identity).unwrap_or_default(),
                originals: originals_of.remove(identity).unwrap_or_default(),
            };
            if let Some(model) = in_base.or(in_any) {
                templates.insert(identity.clone(), Arc::new(Template { part: Some(part), ..Template::clone(&model) }));
            }
        }
        Self { rendering, scopes, templates }
    }
}
