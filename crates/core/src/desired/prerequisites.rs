//! Checking `flotilla.dev/depends-on` across a revision: each object that it names must exist, and none may wait for
//! itself.

use std::collections::{BTreeMap, HashMap};

use super::state::Desired;
use super::template::Template;
use crate::api::identity::Identity;
use crate::api::marks::DEPENDS_ON;
use crate::api::object::Head;
use crate::api::prerequisite::{HINT, Prerequisite};
use crate::problem::{Code, Problem, clipped, closest};

/// An object that has the annotation.
struct Dependant<'a> {
    /// The first of the object's variants.
    template: &'a Template,
    waits_for: Vec<&'a Identity>,
}

type Graph<'a> = BTreeMap<&'a Identity, Dependant<'a>>;

pub(super) fn check(desired: &Desired) -> Vec<Problem> {
    let mut by_name: HashMap<&str, Vec<&Identity>> = HashMap::new();
    for template in desired.templates_and_releases() {
        by_name.entry(&template.identity.name).or_default().push(&template.identity);
    }
    let mut graph = Graph::new();
    let mut problems = Vec::new();
    for template in desired.templates_and_releases().filter(|template| template.object.annotation(DEPENDS_ON).is_some())
    {
        let Some(prerequisites) = Prerequisite::all_of(&template.object) else {
            problems.push(error(template, "not a list of at most 100 objects".into(), HINT));
            continue;
        };
        for wanted in prerequisites {
            let same_name = by_name.get(&*wanted.name).into_iter().flatten();
            let named: Vec<_> = same_name.filter(|other| wanted.names(other)).collect();
            if named.is_empty() {
                let hint = match closest(&wanted.name, by_name.keys().copied()) {
                    Some(near) if near != wanted.name => format!("did you mean `{near}`?"),
                    _ => "check its kind and namespace; for a chart's object, name the HelmRelease".into(),
                };
                problems.push(error(template, format!("the repository has no {wanted}"), &hint));
            }
            let dependant = graph.entry(&template.identity).or_insert(Dependant { template, waits_for: Vec::new() });
            dependant.waits_for.extend(named);
        }
    }
    if let Some(cycle) = find_cycle(&graph) {
        let names: Vec<_> = cycle.iter().map(ToString::to_string).collect();
        let shown = format!("{} → {}", names.join(" → "), names[0]);
        let cause = format!("these wait for each other: {}", clipped(&shown, 1000));
        problems.push(error(graph[cycle[0]].template, cause, "remove one of the annotations"));
    }
    problems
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
            let Some(next) = graph.get(node).and_then(|dependant| dependant.waits_for.get(followed)) else {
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
