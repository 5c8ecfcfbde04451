//! Checking `flotilla.dev/depends-on` across a revision.

use std::collections::{BTreeMap, HashMap};

use super::{Desired, Template};
use crate::api::identity::Identity;
use crate::api::marks::DEPENDS_ON;
use crate::api::object::Head;
use crate::api::prerequisite::{HINT, Prerequisite};
use crate::api::problem::{Problem, clipped, closest};

type Edges<'a> = BTreeMap<&'a Identity, (&'a Template, Vec<&'a Identity>)>;

fn error(template: &Template, cause: String, hint: &str) -> Problem {
    Problem::error(&template.origin.locate("metadata.annotations"), format!("{DEPENDS_ON}: {cause}"), hint)
}

pub fn check(desired: &Desired) -> Vec<Problem> {
    let all = || desired.templates.iter().chain(desired.releases.iter().map(|release| &release.template));
    let (mut by_name, mut edges, mut problems) = (HashMap::<_, Vec<_>>::new(), Edges::new(), Vec::new());
    all().for_each(|template| by_name.entry(&*template.identity.name).or_default().push(&template.identity));
    for template in all().filter(|template| template.object.annotation(DEPENDS_ON).is_some()) {
        let Some(prerequisites) = Prerequisite::all_of(&template.object) else {
            problems.push(error(template, "not a list of at most 100 objects".into(), HINT));
            continue;
        };
        for wanted in prerequisites {
            let named: Vec<_> =
                by_name.get(&*wanted.name).into_iter().flatten().filter(|other| wanted.names(other)).collect();
            if named.is_empty() {
                let near = closest(&wanted.name, by_name.keys().copied()).filter(|near| *near != wanted.name);
                let hint = near.map(|near| format!("did you mean `{near}`?"));
                let hint =
                    hint.unwrap_or("check its kind and namespace; for a chart's object, name the HelmRelease".into());
                problems.push(error(template, format!("the repository has no {wanted}"), &hint));
            }
            edges.entry(&template.identity).or_insert((template, Vec::new())).1.extend(named);
        }
    }
    problems.extend(find_cycle(&edges).map(|cycle| {
        let shown = cycle.iter().chain(&cycle[..1]).map(ToString::to_string).collect::<Vec<_>>().join(" → ");
        error(
            edges[cycle[0]].0,
            format!("these wait for each other: {}", clipped(&shown, 1000)),
            "remove one of the annotations",
        )
    }));
    problems
}

/// A depth-first search with its own stack, since a chain can be as long as the repository.
fn find_cycle<'a>(edges: &Edges<'a>) -> Option<Vec<&'a Identity>> {
    let mut is_on_path = HashMap::new();
    for start in edges.keys() {
        let mut path = vec![(*start, 0)];
        while let Some((node, tried)) = path.pop() {
            let next = edges.get(node).and_then(|(_, targets)| targets.get(tried));
            is_on_path.insert(node, next.is_some());
            let Some(next) = next else { continue };
            path.push((node, tried + 1));
            match is_on_path.get(next) {
                Some(true) => {
                    return Some(path.into_iter().map(|(node, _)| node).skip_while(|node| node != next).collect());
                }
                Some(false) => {}
                None => path.push((next, 0)),
            }
        }
    }
    None
}
