//! Checking `flotilla.dev/depends-on` across a revision: each object that it names must exist, and none may wait for
//! itself.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::lists::Differences;
use super::state::Desired;
use super::template::Template;
use crate::api::identity::{GroupKind, Identity};
use crate::api::marks::DEPENDS_ON;
use crate::api::object::Head;
use crate::api::prerequisite::{HINT, Prerequisite};
use crate::counts::Counts;
use crate::map::Map;
use crate::problem::{Code, Problem, clipped, closest};

/// What the annotations of a valid revision ask for, by name.
#[derive(Clone, Default)]
pub(super) struct Prerequisites(Map<String, Counts<Prerequisite>>);

impl Prerequisites {
    /// The revision before `changes` had no error. `kinds` are those of `desired.templates`.
    pub fn check(
        &mut self,
        desired: &Desired,
        kinds: &Counts<GroupKind>,
        changes: &Differences<Template>,
    ) -> Vec<Problem> {
        self.update(changes);
        let objects = Objects { desired, kinds };
        let mut named_gone =
            changes.gone.iter().filter_map(|gone| self.0.get(&*gone.identity.name)).flat_map(Counts::keys);
        let has_lost_one = named_gone.any(|wanted| objects.named_by(wanted).is_empty());
        // A new cycle goes through an object that is new or has another annotation.
        let earlier: BTreeSet<_> = changes.gone.iter().map(|gone| (&gone.identity, annotation(gone))).collect();
        let suspects = changes.came.iter().filter(|came| !earlier.contains(&(&came.identity, annotation(came))));
        if !has_lost_one && objects.check(suspects).is_empty() {
            return Vec::new();
        }
        // The errors must not depend on which revision came before.
        objects.check(desired.templates_and_releases())
    }

    fn update(&mut self, changes: &Differences<Template>) {
        for wanted in changes.came.iter().flat_map(|came| prerequisites_of(came)) {
            self.0.entry(wanted.name.clone()).or_default().add(wanted);
        }
        for wanted in changes.gone.iter().flat_map(|gone| prerequisites_of(gone)) {
            let Some(same_name) = self.0.get_mut(&wanted.name) else { continue };
            same_name.remove(&wanted);
            if same_name.is_empty() {
                self.0.remove(&wanted.name);
            }
        }
    }
}

fn annotation(template: &Template) -> Option<&str> {
    template.object.annotation(DEPENDS_ON)
}

fn prerequisites_of(template: &Template) -> Vec<Prerequisite> {
    Prerequisite::all_of(&template.object).unwrap_or_default()
}

/// What each object waits for.
type Graph<'a> = BTreeMap<&'a Identity, Vec<&'a Identity>>;

/// A revision's templates and releases.
struct Objects<'a> {
    desired: &'a Desired,
    kinds: &'a Counts<GroupKind>,
}

impl<'a> Objects<'a> {
    fn variants_of(&self, identity: &Identity) -> Vec<&'a Template> {
        let releases = self.desired.releases_of(identity).iter().map(|release| &release.template);
        self.desired.templates_of(identity).iter().chain(releases).map(Arc::as_ref).collect()
    }

    fn named_by(&self, wanted: &Prerequisite) -> Vec<&'a Identity> {
        let release_kind = self.desired.releases.first().map(|release| &release.template.identity.kind);
        let candidates = self.kinds.keys().chain(release_kind).flat_map(|kind| wanted.identities(kind));
        candidates.filter_map(|identity| self.variants_of(&identity).first().map(|found| &found.identity)).collect()
    }

    /// Checks the annotations of `templates`, and looks for a cycle among all that they wait for.
    fn check(&self, templates: impl Iterator<Item = &'a Arc<Template>>) -> Vec<Problem> {
        let mut problems = Vec::new();
        let mut dependants = Vec::new();
        for template in templates.filter(|template| annotation(template).is_some()) {
            let Some(prerequisites) = Prerequisite::all_of(&template.object) else {
                problems.push(error(template, "not a list of at most 100 objects".into(), HINT));
                continue;
            };
            for wanted in prerequisites.iter().filter(|wanted| self.named_by(wanted).is_empty()) {
                let names = self.desired.templates_and_releases().map(|template| &*template.identity.name);
                let hint = match closest(&wanted.name, names) {
                    Some(near) if near != wanted.name => format!("did you mean `{near}`?"),
                    _ => "check its kind and namespace; for a chart's object, name the HelmRelease".into(),
                };
                problems.push(error(template, format!("the repository has no {wanted}"), &hint));
            }
            dependants.push(&template.identity);
        }
        if let Some(cycle) = find_cycle(&self.graph_from(dependants))
            && let Some(first) =
                self.variants_of(cycle[0]).into_iter().find(|first| !prerequisites_of(first).is_empty())
        {
            let names: Vec<_> = cycle.iter().map(ToString::to_string).collect();
            let shown = format!("{} → {}", names.join(" → "), names[0]);
            let cause = format!("these wait for each other: {}", clipped(&shown, 1000));
            problems.push(error(first, cause, "remove one of the annotations"));
        }
        problems
    }

    fn graph_from(&self, mut pending: Vec<&'a Identity>) -> Graph<'a> {
        let mut graph = Graph::new();
        while let Some(identity) = pending.pop() {
            if graph.contains_key(identity) {
                continue;
            }
            let wanted = self.variants_of(identity).into_iter().flat_map(prerequisites_of);
            let waits_for: Vec<_> = wanted.flat_map(|wanted| self.named_by(&wanted)).collect();
            pending.extend(&waits_for);
            graph.insert(identity, waits_for);
        }
        graph
    }
}

fn error(template: &Template, cause: String, hint: &str) -> Problem {
    let at = template.origin.locate("metadata.annotations");
    Problem::error(Code::InvalidDependency, &at, format!("{DEPENDS_ON}: {cause}"), hint).about(&template.identity)
}

enum Visit {
    OnPath,
    Finished,
}

/// A depth-first search with its own stack, since a chain can be as long as the repository.
fn find_cycle<'a>(graph: &Graph<'a>) -> Option<Vec<&'a Identity>> {
    let mut visits = HashMap::new();
    for start in graph.keys() {
        // Each node, with the number of its edges that have been followed.
        let mut path = vec![(*start, 0)];
        while let Some((node, followed)) = path.pop() {
            let Some(next) = graph.get(node).and_then(|waits_for| waits_for.get(followed)) else {
                visits.insert(node, Visit::Finished);
                continue;
            };
            visits.insert(node, Visit::OnPath);
            path.push((node, followed + 1));
            match visits.get(next) {
                Some(Visit::OnPath) => {
                    return Some(path.into_iter().map(|(node, _)| node).skip_while(|node| node != next).collect());
                }
                Some(Visit::Finished) => {}
                None => path.push((next, 0)),
            }
        }
    }
    None
}
