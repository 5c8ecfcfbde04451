//! Which of a revision's releases are not rendered, and where their objects could be.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, OnceLock};

use crate::api::ids::ReleaseId;
use crate::api::variables;
use crate::desired::{ClusterRender, Desired, OverridePolicy, RenderedRelease};
use crate::json::items;

#[derive(Default)]
pub struct ChartProgress {
    /// The releases whose objects are not known for some cluster.
    pub unrendered: Vec<Unrendered>,
    /// Every release in Git.
    pub releases: BTreeSet<ReleaseId>,
}

pub struct Unrendered {
    pub rendered: Arc<RenderedRelease>,
    /// It has yet to be fetched or rendered. If not, it has failed.
    is_pending: bool,
    overrides: Vec<Arc<OverridePolicy>>,
    /// Everything in the release, its overrides and its chart's files that could be a namespace's name.
    words: OnceLock<HashSet<String>>,
}

impl ChartProgress {
    pub fn of(desired: &Desired) -> Self {
        let mut progress = Self::default();
        for rendered in &desired.rendered_releases {
            progress.releases.insert(rendered.release.name().into());
            if rendered.clusters.values().any(|render| render.done().is_none()) {
                progress.unrendered.push(Unrendered::new(rendered, desired));
            }
        }
        progress
    }

    pub fn is_rendering(&self) -> bool {
        self.is_rendering_into("")
    }

    /// An empty namespace stands for any.
    pub fn is_rendering_into(&self, namespace: &str) -> bool {
        self.unrendered.iter().any(|release| release.is_pending && release.may_render_into(namespace))
    }

    /// Whether a release that could have objects in the namespace is not rendered for the cluster.
    pub fn may_lack_objects(&self, cluster: &str, namespace: &str) -> bool {
        self.unrendered.iter().any(|release| release.lacks(cluster) && release.may_render_into(namespace))
    }
}

impl Unrendered {
    fn new(rendered: &Arc<RenderedRelease>, desired: &Desired) -> Self {
        let release = &rendered.release.template;
        let selects_it = |policy: &&Arc<OverridePolicy>| {
            let mut selectors = policy.spec.resource_selectors.iter();
            selectors.any(|selector| selector.kind == "HelmRelease") && release.is_seen_by(policy)
        };
        Self {
            rendered: rendered.clone(),
            is_pending: rendered.clusters.values().any(|render| matches!(render, ClusterRender::Pending)),
            overrides: desired.overrides.iter().filter(selects_it).cloned().collect(),
            words: OnceLock::new(),
        }
    }

    pub fn lacks(&self, cluster: &str) -> bool {
        self.rendered.clusters.get(cluster).is_some_and(|render| render.done().is_none())
    }

    /// A chart can put objects in any namespace, but the name must come from somewhere. The one place that cannot be
    /// searched is a chart from a repository, which has no reason to know a user's namespaces.
    pub fn may_render_into(&self, namespace: &str) -> bool {
        let has_variables = variables::is_opted_in(&self.rendered.release.template.object)
            || self.overrides.iter().any(|policy| policy.has_variables);
        let has_outside_values = !items(&self.rendered.release.template.object["spec"]["valuesFrom"]).is_empty();
        namespace.is_empty()
            || has_variables
            || has_outside_values
            || self.words.get_or_init(|| self.gather_words()).contains(namespace)
    }

    fn gather_words(&self) -> HashSet<String> {
        let release = &self.rendered.release;
        let mut texts = vec![release.template.object.parse().to_string()];
        texts.extend(self.overrides.iter().map(|policy| format!("{:?}", policy.spec)));
        texts.extend(release.values_files.found.values().flatten().map(|file| file.values.to_string()));
        let files = release.folder.iter().flat_map(|folder| &folder.files);
        texts.extend(files.map(|(_, bytes)| String::from_utf8_lossy(bytes).into_owned()));
        let is_separator = |c: char| !c.is_ascii_alphanumeric() && c != '-';
        texts.iter().flat_map(|text| text.split(is_separator)).map(String::from).collect()
    }
}
