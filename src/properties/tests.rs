//! Each property on generated input. The seed is fixed, and a failure is shrunk to a small input.

use flotilla_core::yaml::write;
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::Value;

fn check(inputs: impl Strategy<Value = String>, property: impl Fn(&str)) {
    // PROPTEST_CASES sets the default, which is 256.
    let cases = 4 * Config::default().cases;
    let config = Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&inputs, |input| {
        property(&input);
        Ok(())
    });
    if let Err(failure) = outcome {
        panic!("{failure}");
    }
}

/// Up to `most` of the pieces that `|` separates, joined.
fn pieces(pieces: &'static str, most: usize) -> impl Strategy<Value = String> + Clone {
    vec(select(pieces.split('|').collect::<Vec<_>>()), 0..=most).prop_map(|chosen| chosen.concat())
}

fn two_lines(
    first: impl Strategy<Value = String>,
    second: impl Strategy<Value = String>,
) -> impl Strategy<Value = String> {
    (first, second).prop_map(|(first, second)| format!("{first}\n{second}"))
}

/// Maps with keys from `keys`, so that paths into them can be guessed.
fn objects(keys: &'static [&'static str]) -> impl Strategy<Value = Value> {
    let map = move |values: BoxedStrategy<Value>| btree_map(select(keys), values, 1..4).prop_map(Value::from_iter);
    let scalars =
        prop_oneof![Just(Value::Null), (0..3).prop_map(Value::from), pieces("a|on|é| |#|\n", 3).prop_map_into()];
    let values = scalars
        .prop_recursive(3, 12, 3, move |inner| prop_oneof![vec(inner.clone(), 0..3).prop_map(Value::from), map(inner)]);
    map(values.boxed())
}

const YAML_PIECES: &str = "a|b|metadata|yes|0644|1_0|1e3|.5|~|é| |  |\n|\n  |\r\n|: |:\n|- |? |, |#| # c|---\n|...\n|'|\"|\\|\
    *a|&a |<<|[|]|{|}|>\n|\t|!!str |\u{202e}|\u{feff}|\u{85}";

fn yaml_files() -> impl Strategy<Value = String> {
    let document =
        (objects(&["metadata", "annotations", "a/b", "list"]), 0..3).prop_map(|(value, style)| match style {
            0 => write(&value),
            1 => format!("{value}\n"),
            _ => format!("{value:#}\n"),
        });
    let valid = vec(document, 1..3).prop_map(|documents| documents.join("---\n"));
    let damaged = (valid, pieces(YAML_PIECES, 2), any::<prop::sample::Index>()).prop_map(|(mut text, noise, place)| {
        text.insert_str(text.floor_char_boundary(place.index(text.len() + 1)), &noise);
        text
    });
    prop_oneof![damaged, pieces(YAML_PIECES, 10)]
}

#[test]
fn yaml() {
    check(yaml_files(), |text| super::documents::yaml(text.as_bytes()));
}

#[test]
fn yaml_editor() {
    check(yaml_files(), super::documents::yaml_editor);
}

#[test]
fn kustomize_scan() {
    let fields =
        select(&["resources", "Bases", "components", "transformers", "generators", "patchesStrategicMerge"][..]);
    let entries =
        pieces("../|../|../../|/|./|x{/|{a: b}|\n|a.yaml|link/|deep/base|out/|git/config|x://|github.com/|?ref=a", 5);
    check(two_lines(fields.prop_map_into(), entries), super::paths::kustomize_scan);
}

#[test]
fn proxy_paths() {
    let paths = pieces("/|/|/proxy|api|.|..|%2e|%2E|%2f|%5c|\\|%25|2e|%32|;|?|#", 8);
    check(paths.prop_map(|path| format!("eu/proxy{path}")), super::paths::proxy_paths);
}

#[test]
fn selectors() {
    let noise = pieces("app|a.io/b|web|=|==|!=|!|,| | in | notin |(|)|é", 7);
    check(
        prop_oneof![noise, "(!?app|(app|b) ?(=|==|!=) ?(web)?|app (in|notin) \\(web(, db)?\\))(,!?b)?"],
        super::values::selectors,
    );
}

#[test]
fn patches() {
    let pointers = pieces("/a|/a|/a~1b|/~0|/0|/1|/-1|/-3|/-|/+0|/|~|/9223372036854775807|/-9223372036854775808", 3);
    let documents = objects(&["a", "a/b", "~", "0", ""]).prop_map(|value| value.to_string());
    check(two_lines(pointers, documents), super::values::patches);
}

#[test]
fn masks() {
    let text = pieces("a|aaaa|é|\"|=|(hidden)|flotilla-|sealed-text-|random-number-|0123456789abcdef|ZmxvdGlsbGEt", 4);
    check(two_lines(text.clone(), two_lines(text.clone(), text)), super::values::masks);
}

#[test]
fn images() {
    let references = "((localhost|r\\.io|R|\\[::1\\])(:50)?/)?[a-b_.-]{1,3}(/b)?(:[v1._-]{0,2})?(@sha256:a{63,64})?";
    check(two_lines(references, "[v1:@/.]{0,3}|(sha256|md5):a{64}"), super::values::images);
}

/// The fuzzers start from these, and the inputs that once broke a property are among them.
#[test]
fn the_fuzz_seeds_hold() {
    type Property = fn(&str);
    let targets: [(&str, Property); 8] = [
        ("images", super::values::images),
        ("kustomize_scan", super::paths::kustomize_scan),
        ("masks", super::values::masks),
        ("patches", super::values::patches),
        ("proxy_paths", super::paths::proxy_paths),
        ("selectors", super::values::selectors),
        ("yaml", |text| super::documents::yaml(text.as_bytes())),
        ("yaml_editor", super::documents::yaml_editor),
    ];
    let seeds = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds");
    for (target, property) in targets {
        for seed in seeds.join(target).read_dir().unwrap() {
            property(&std::fs::read_to_string(seed.unwrap().path()).unwrap());
        }
    }
}
