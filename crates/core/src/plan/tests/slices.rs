//! Planning an edit alone, against loading and planning everything.

use super::files::FileCache;
use super::*;
use crate::desired::Amendment;

const APPS: usize = 6;

/// Each part is a choice among a few, the first being the plainest.
fn app(index: usize, [image, replicas, label, volume, strategy, remark]: [usize; 6]) -> (String, String) {
    let name = format!("app{index}");
    let mut web = deployment(&name, 3 + replicas as u32);
    web["spec"]["template"]["spec"]["containers"][0]["image"] = format!("app:{image}").into();
    web["metadata"]["labels"]["tier"] = ["plain", "gold", "staged"][label].into();
    web["spec"]["template"]["spec"]["volumes"] =
        json!([{"name": "v", "configMap": {"name": format!("app{}", (index + volume) % APPS)}}]);
    let placing =
        policy(&name, &format!("propagateDeps: true, placement: {{{}}}", [EVENLY, BY_ROOM, AGGREGATED][strategy]));
    (format!("{name}.json"), "\n".repeat(remark) + &stream(&[web, object("ConfigMap", &name), placing]))
}

fn shared() -> (String, String) {
    let selector = |tier| {
        format!(
            "resourceSelectors: [{{apiVersion: apps/v1, kind: Deployment, labelSelector: {{matchLabels: {{tier: {tier}}}}}}}]"
        )
    };
    let gold = policy(
        "gold",
        &format!("priority: 9, {}, placement: {{clusterAffinity: {{clusterNames: [a]}}}}", selector("gold")),
    );
    let head = "apiVersion: flotilla.dev/v1alpha1, kind: RolloutPolicy, metadata: {name: staged}";
    let staged =
        yaml(&format!("{{{head}, spec: {{{}, stages: [{{name: all, clusterAffinity: {{}}}}]}}}}", selector("staged")));
    ("shared.json".into(), stream(&[trio(), vec![gold, staged]].concat()))
}

#[test]
fn an_edit_that_is_planned_alone_gives_what_planning_everything_gives() {
    let mut planned_alone = Vec::new();
    for seed in 0..40 {
        let (mut random, mut choices, mut loader) =
            (fastrand::Rng::with_seed(seed), [[0; 6]; APPS], FileCache::default());
        let mut read = |choices: &[[usize; 6]]| {
            let apps = choices.iter().enumerate().map(|(index, choice)| app(index, *choice));
            loader.read(apps.chain([shared()]).collect())
        };
        let (mut bench, mut contents) = (Bench::default(), read(&choices));
        bench.set_free_cpus(&[("a", 12), ("b", 9), ("c", 6)]);
        bench.desired = Desired::assemble(&contents, &Default::default()).unwrap();
        for step in 0..12 {
            bench.plan();
            assert!(step > 0 || bench.desired.templates.iter().all(|template| !template.object.is_parsed()));
            let (mut plan, (index, part)) =
                (bench.plan(), (random.usize(..APPS), if step == 0 { 0 } else { random.usize(..6) }));
            choices[index][part] = (choices[index][part] + random.usize(1..3)) % 3;
            let old = std::mem::replace(&mut contents, read(&choices));
            let amended = Amendment::between(&bench.desired, &old, &contents)
                .map(|amendment| (amendment.applied_to(&bench.desired), amendment));
            let planned = amended.and_then(|(desired, amendment)| {
                let interpreter = Interpreter::new(&desired, [].into_iter(), Arc::new(NoCalls));
                let inputs = Inputs {
                    desired: &desired,
                    observed: &bench.observed,
                    interpreter: &interpreter,
                    options: &bench.options,
                    now: at_second(0),
                };
                replan(
                    &inputs,
                    &mut plan,
                    amendment.templates.iter().map(|template| template.identity.clone()).collect(),
                    &mut bench.memo,
                )
            });
            bench.desired = Desired::assemble(&contents, &Default::default()).unwrap();
            assert!(
                step > 0 || planned.as_ref().is_some_and(|planned| planned.len() == 2),
                "a new image plans its own file"
            );
            if planned.is_some() {
                let whole = bench.plan();
                assert_eq!(plan.difference_from(&whole, &bench.observed), None, "seed {seed}, step {step}");
                assert!(plan.rollouts.values().zip(whole.rollouts.values()).all(|(a, b)| a.versions == b.versions));
                planned_alone.push(part);
            }
        }
    }
    // Counts, references and policies can move replicas or dependencies, and always take the long way.
    assert_eq!(
        BTreeSet::from_iter(planned_alone).into_iter().filter(|part| [0, 1, 4, 5].contains(part)).collect::<Vec<_>>(),
        [0, 5]
    );
}
