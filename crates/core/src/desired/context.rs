//! What other files decide about a template: whether its kind is namespaced, and which variant it is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::config::Config;
use super::contents::{Contents, ParsedFile, WrittenRelease};
use super::definitions::ConfigEntry;
use super::lists::Differences;
use super::manifest::Manifest;
use super::state::Scopes;
use super::template::{Release, Template};
use crate::api::identity::GroupKind;
use crate::api::kinds;
use crate::api::object::{Head, Object};
use crate::counts::Counts;
use crate::json::text;
use crate::paths::self_and_folders;

#[derive(Clone, Default)]
pub(super) struct Context {
    root_length: usize,
    /// The kind of each template that is written.
    pub kinds: Counts<GroupKind>,
    /// What the repository's CRDs say.
    declared: Arc<Scopes>,
    /// What members say of the kinds in use that are neither built in nor declared.
    pub assumed: BTreeMap<GroupKind, Option<bool>>,
    /// The folders that propagation policies are confined to.
    policy_folders: Counts<Arc<str>>,
}

impl Context {
    /// The context after a change. Adds to `files` and `releases` those that it gives another meaning.
    pub fn next(
        &self,
        contents: &Contents,
        configs: &Differences<ConfigEntry>,
        files: &mut Differences<ParsedFile>,
        releases: &mut Differences<WrittenRelease>,
        observed: impl FnOnce() -> Scopes,
    ) -> Self {
        let mut next = Self { root_length: contents.root.len(), ..self.clone() };
        next.update_scopes(contents, files, observed);
        for folder in configs.came.iter().filter_map(|entry| policy_folder(entry)) {
            next.policy_folders.add(folder.clone());
        }
        for folder in configs.gone.iter().filter_map(|entry| policy_folder(entry)) {
            next.policy_folders.remove(folder);
        }

        let is_rescoped = |kind: &&GroupKind| next.kinds.contains(kind) && self.scope_of(kind) != next.scope_of(kind);
        let rescoped: BTreeSet<&str> = self.kinds.keys().filter(is_rescoped).map(|kind| &*kind.kind).collect();
        if !rescoped.is_empty() {
            let has_kind = |manifest: &Manifest| rescoped.contains(manifest.object.kind());
            files.renew(&contents.files, |file| file.templates.iter().any(has_kind));
        }
        let folders: BTreeSet<&str> = configs
            .all()
            .filter_map(|entry| policy_folder(entry))
            .filter(|folder| self.policy_folders.contains(folder) != next.policy_folders.contains(folder))
            .map(|folder| &**folder)
            .collect();
        if !folders.is_empty() {
            let is_inside = |path: &str| self_and_folders(next.path_from_root(path)).any(|step| folders.contains(step));
            files.renew(&contents.files, |file| !file.templates.is_empty() && is_inside(&file.path));
            releases.renew(&contents.releases, |release| is_inside(&release.manifest.origin.at.file));
        }
        next
    }

    fn update_scopes(
        &mut self,
        contents: &Contents,
        files: &Differences<ParsedFile>,
        observed: impl FnOnce() -> Scopes,
    ) {
        for object in objects_of(&files.came) {
            self.kinds.add(GroupKind::of_head(object));
        }
        for object in objects_of(&files.gone) {
            self.kinds.remove(&GroupKind::of_head(object));
        }
        if objects_of(&files.gone).chain(objects_of(&files.came)).any(is_crd) {
            self.declared = Arc::new(objects_of(&contents.files).filter_map(scope_defined_by).collect());
        }
        let unsettled: Vec<_> = self.kinds.keys().filter(|kind| self.settled_scope_of(kind).is_none()).collect();
        let observed = if unsettled.is_empty() { Scopes::new() } else { observed() };
        self.assumed = unsettled.into_iter().map(|kind| (kind.clone(), observed.get(kind).copied())).collect();
    }

    fn settled_scope_of(&self, kind: &GroupKind) -> Option<bool> {
        kinds::is_namespaced(kind).or_else(|| self.declared.get(kind).copied())
    }

    fn scope_of(&self, kind: &GroupKind) -> Option<bool> {
        self.settled_scope_of(kind).or_else(|| *self.assumed.get(kind)?)
    }

    fn path_from_root<'a>(&self, path: &'a str) -> &'a str {
        path[self.root_length..].trim_start_matches('/')
    }

    pub fn templates(&self, files: &[Arc<ParsedFile>]) -> Vec<Arc<Template>> {
        let manifests = files.iter().flat_map(|file| &file.templates);
        manifests
            .map(|manifest| self.template(manifest, self.scope_of(&GroupKind::of_head(&manifest.object))))
            .collect()
    }

    pub fn releases(&self, written: &[Arc<WrittenRelease>]) -> Vec<Arc<Release>> {
        let release = |written: &Arc<WrittenRelease>| {
            Arc::new(Release {
                template: self.template(&written.manifest, Some(true)),
                folder: written.folder.clone(),
                values_files: written.values_files.clone(),
            })
        };
        written.iter().map(release).collect()
    }

    fn template(&self, manifest: &Manifest, is_namespaced: Option<bool>) -> Arc<Template> {
        let file = self.path_from_root(&manifest.origin.at.file);
        let variant = self_and_folders(file).find_map(|folder| self.policy_folders.get(folder));
        Arc::new(Template::new(manifest, is_namespaced, "default", file.into(), variant.cloned().unwrap_or_default()))
    }
}

fn objects_of(files: &[Arc<ParsedFile>]) -> impl Iterator<Item = &Object> {
    files.iter().flat_map(|file| &file.templates).map(|manifest| &manifest.object)
}

fn policy_folder(entry: &ConfigEntry) -> Option<&Arc<str>> {
    match &entry.config {
        Config::Policy(policy) if !policy.path.is_empty() => Some(&policy.path),
        _ => None,
    }
}

/// Compares the kind's name first, which costs much less than a [`GroupKind`].
fn is_crd(object: &Object) -> bool {
    object.kind() == "CustomResourceDefinition" && GroupKind::of_head(object).is_crd()
}

/// For a CRD, the kind that it defines and whether that kind is namespaced.
pub fn scope_defined_by(object: &Object) -> Option<(GroupKind, bool)> {
    if !is_crd(object) {
        return None;
    }
    let spec = &object["spec"];
    let kind = GroupKind { group: text(&spec["group"]).into(), kind: text(&spec["names"]["kind"]).into() };
    Some((kind, spec["scope"] != "Cluster"))
}
