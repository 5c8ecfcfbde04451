//! Policies and overrides that select nothing.

use super::*;
use crate::problem::Code;

const KINDS: [&str; 2] = ["PropagationPolicy", "OverridePolicy"];
const STOREFRONT: &str = "{apiVersion: apps/v1, kind: Deployment, name: storefront}";

fn selecting(kind: &str, selectors: &str) -> Value {
    let mut selecting = policy("tested", &format!("resourceSelectors: [{selectors}]"));
    selecting["kind"] = kind.into();
    if kind.ends_with("OverridePolicy") {
        selecting["spec"]["overrideRules"] =
            yaml("[{overriders: {labelsOverrider: [{operator: add, value: {k: v}}]}}]");
    }
    selecting
}

/// `storefront` has a policy that wins over any other, and `ledger` is in another namespace.
fn bench(more: &[Value]) -> Bench {
    let mut ledger = deployment("ledger", 1);
    ledger["metadata"]["namespace"] = "bank".into();
    Bench::new(&[&trio(), &[deployment("storefront", 1), policy("storefront", "priority: 9"), ledger], more])
}

fn hints(bench: &mut Bench) -> Vec<String> {
    let mut hints = Vec::new();
    for problem in bench.plan().problems.into_iter().filter(|problem| problem.code == Code::SelectsNothing) {
        assert!(!problem.is_error() && problem.at.line > 0 && problem.cause.contains("tested"), "{problem}");
        hints.push(problem.hint);
    }
    hints
}

#[test]
fn a_selector_that_matches_nothing_is_warned_of_with_its_near_miss() {
    let version = "Deployment default/storefront has apiVersion apps/v1 and kind Deployment";
    let cases = [
        ("apiVersion: apps/v1, kind: Deployment, name: storefornt", "did you mean `storefront`?"),
        ("apiVersion: apps/v1beta2, kind: Deployment, name: storefront", version),
        ("apiVersion: extensions/v1beta1, kind: Deployment, name: storefront", version),
        ("apiVersion: apps/v1beta2, kind: Deployment", version),
        ("apiVersion: apps/v1, kind: Deployment, name: ledger", "Deployment bank/ledger is in another namespace"),
        ("apiVersion: apps/v1, kind: Deployment, name: unheard-of", "check each selector's"),
        ("apiVersion: apps/v1, kind: Deployment, labelSelector: {matchLabels: {team: none}}", "check each selector's"),
    ];
    for kind in KINDS {
        for (selector, expected) in cases {
            let hints = hints(&mut bench(&[selecting(kind, &format!("{{{selector}}}"))]));
            assert!(matches!(&hints[..], [hint] if hint.starts_with(expected)), "{kind} of {selector}: {hints:?}");
        }
    }
}

#[test]
fn a_near_miss_is_warned_of_beside_a_selector_that_matches() {
    for kind in KINDS {
        let selectors = format!("{STOREFRONT}, {{apiVersion: v1, kind: Service, name: frontend}}");
        let mut bench = bench(&[selecting(kind, &selectors), object("Service", "front-end")]);
        assert_eq!(hints(&mut bench), ["did you mean `front-end`?"]);
    }
}

#[test]
fn a_policy_that_selects_something_gets_no_warning_even_if_it_loses() {
    let cases = [
        STOREFRONT.to_owned(),
        "{apiVersion: apps/v1, kind: Deployment}".into(),
        "{apiVersion: apps/v1, kind: Deployment, labelSelector: {matchLabels: {team: shop}}}".into(),
        format!("{STOREFRONT}, {{apiVersion: v1, kind: Secret}}"),
        format!("{STOREFRONT}, {{apiVersion: apps/v1, kind: Deployment, name: storefront2}}"),
    ];
    for kind in KINDS {
        for selectors in &cases {
            assert_eq!(hints(&mut bench(&[selecting(kind, selectors)])), [""; 0], "{kind} of {selectors}");
        }
        let elsewhere = "{apiVersion: apps/v1, kind: Deployment, namespace: bank, name: ledger}";
        assert_eq!(hints(&mut bench(&[selecting(&format!("Cluster{kind}"), elsewhere)])), [""; 0]);
    }
    assert_eq!(hints(&mut bench(&[selecting("OverridePolicy", "")])), [""; 0], "with no selector it selects all");
}

#[test]
fn the_warning_comes_and_goes_with_the_object() {
    for kind in KINDS {
        let mut bench = Bench::default();
        for (name, warnings) in [("storefront", 0), ("storefronts", 1), ("other", 1), ("storefront", 0)] {
            bench.commit(&[&trio(), &[deployment(name, 1), selecting(kind, STOREFRONT)]]);
            assert_eq!(hints(&mut bench).len(), warnings, "{kind} with {name}");
        }
    }
}
