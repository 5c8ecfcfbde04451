use std::ops::Range;

use fastrand::Rng;

use super::*;

struct Case {
    documents: Vec<Value>,
    free: Vec<(String, u32)>,
    /// For each workload: its count, whether it is divided, and the clusters that it may use.
    expected: BTreeMap<String, (u32, bool, Vec<String>)>,
}

fn random_case(random: &mut Rng) -> Case {
    let names: Vec<_> = (0..random.usize(1..8)).map(|index| format!("c{index}")).collect();
    let tainted: Vec<_> = names.iter().filter(|_| random.u8(..6) == 0).cloned().collect();
    let mut documents = Vec::new();
    for name in &names {
        let taints = if tainted.contains(name) { "[{key: k, effect: NoSchedule}]" } else { "[]" };
        documents.push(cluster(
            name,
            &format!("region: r{}, zones: [z{}], taints: {taints}", random.u8(..3), random.u8(..4)),
        ));
    }
    let mut expected = BTreeMap::new();
    for name in (0..random.usize(1..5)).map(|index| format!("w{index}")) {
        let excluded: Vec<_> = names.iter().filter(|_| random.u8(..5) == 0).cloned().collect();
        let weights: Vec<_> = names
            .iter()
            .map(|name| json!({"targetCluster": {"clusterNames": [name]}, "weight": random.u8(1..9)}))
            .collect();
        let weighted = format!("replicaScheduling: {{weightPreference: {{staticWeightList: {}}}}}", json!(weights));
        let strategy = random.choice(["", EVENLY, BY_ROOM, AGGREGATED, &weighted]).unwrap();
        let by_cluster = format!("{{spreadByField: cluster, maxGroups: {}}}", random.u8(..4));
        let by_group = format!(
            "{by_cluster}, {{spreadByField: {}, minGroups: {}}}",
            random.choice(["region", "zone"]).unwrap(),
            random.u8(1..3)
        );
        let (spread, replicas) = (random.choice(["", "", &by_cluster, &by_group]).unwrap(), random.u32(0..30));
        let placement = format!(
            "placement: {{clusterAffinity: {{exclude: {}}}, spreadConstraints: [{spread}], {strategy}}}",
            json!(excluded)
        );
        documents.extend([deployment(&name, replicas), policy(&name, &placement)]);
        let eligible =
            names.iter().filter(|name| !excluded.contains(name) && !tainted.contains(name)).cloned().collect();
        expected.insert(name, (replicas, !strategy.is_empty(), eligible));
    }
    Case { documents, free: names.into_iter().map(|name| (name, random.u32(0..40))).collect(), expected }
}

impl Case {
    fn bench(&self) -> Bench {
        let files: Vec<_> = self
            .documents
            .iter()
            .enumerate()
            .map(|(index, document)| (format!("{index:02}.json"), document.to_string()))
            .collect();
        let desired =
            load(&files.iter().map(|(path, text)| (path.as_str(), text.as_str())).collect::<Vec<_>>()).unwrap();
        let mut bench = Bench { desired: desired.into(), ..Bench::default() };
        for (name, cpus) in &self.free {
            bench.set_free_cpus(&[(name, *cpus)]);
        }
        bench
    }

    fn placements(&self, plan: &Plan) -> Vec<String> {
        self.expected.keys().map(|name| placed(plan, name)).collect()
    }
}

const QUICK_SEEDS: Range<u64> = 0..60;

fn for_cases(seeds: Range<u64>, check: impl Fn(u64, Case, &mut Rng)) {
    for seed in seeds {
        let mut random = Rng::with_seed(seed);
        check(seed, random_case(&mut random), &mut random);
    }
}

#[test]
fn replicas_sum_to_the_total_on_eligible_clusters_or_an_error_says_why_not() {
    check_sums(QUICK_SEEDS);
}

fn check_sums(seeds: Range<u64>) {
    for_cases(seeds, |seed, case, _| {
        let plan = case.bench().plan();
        for (name, (replicas, divided, eligible)) in &case.expected {
            let copies = plan
                .clusters
                .keys()
                .filter_map(|cluster| Some((cluster, manifest(&plan, cluster, name)?["spec"]["replicas"].as_u64()?)));
            let (clusters, counts): (Vec<_>, Vec<_>) = copies.unzip();
            assert!(clusters.iter().all(|cluster| eligible.contains(cluster)), "seed {seed}");
            match (clusters.is_empty(), divided) {
                (true, _) => assert_says(&plan, &format!("{name}: cannot be placed")),
                (_, true) => assert_eq!(counts.iter().sum::<u64>(), u64::from(*replicas), "seed {seed}"),
                _ => assert!(counts.iter().all(|count| *count == u64::from(*replicas)), "seed {seed}"),
            }
        }
    });
}

#[test]
fn the_order_of_files_and_clusters_is_irrelevant() {
    check_order(QUICK_SEEDS);
}

fn check_order(seeds: Range<u64>) {
    for_cases(seeds, |seed, mut case, random| {
        let before = case.placements(&case.bench().plan());
        random.shuffle(&mut case.documents);
        assert_eq!(case.placements(&case.bench().plan()), before, "seed {seed}");
    });
}

#[test]
fn planning_again_changes_nothing_and_neither_does_new_capacity() {
    check_stability(QUICK_SEEDS);
}

fn check_stability(seeds: Range<u64>) {
    for_cases(seeds, |seed, case, random| {
        let mut bench = case.bench();
        let (first, second) = (bench.plan(), bench.plan());
        assert!(
            first.clusters.iter().all(|(name, cluster)| cluster.work_set == second.clusters[name].work_set),
            "seed {seed}"
        );
        for (name, _) in &case.free {
            bench.set_free_cpus(&[(name, random.u32(0..40))]);
        }
        for (before, after) in case.placements(&first).iter().zip(case.placements(&bench.plan())) {
            assert!(before.is_empty() || *before == after, "seed {seed}: {before} became {after}");
        }
    });
}

#[test]
#[ignore = "heavy: run with --ignored"]
fn all_three_hold_in_many_more_cases() {
    for check in [check_sums, check_order, check_stability] {
        check(QUICK_SEEDS.end..400);
    }
}

#[test]
fn single_replicas_spread_evenly() {
    let workloads: Vec<_> = (0..300).map(|index| deployment(&format!("app-{index}"), 1)).collect();
    let all = policy(
        "all",
        &format!("resourceSelectors: [{{apiVersion: apps/v1, kind: Deployment}}], placement: {{{EVENLY}}}"),
    );
    let plan = Bench::new(&[&trio(), &workloads, &[all]]).plan();
    let counts: Vec<_> = plan.clusters.values().map(|cluster| cluster.work_set.works.len()).collect();
    assert!(counts.iter().sum::<usize>() == 300 && counts.iter().all(|count| *count >= 80), "{counts:?}");
}
