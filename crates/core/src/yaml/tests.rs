use serde_json::{Value, json};

use super::*;
use crate::problem::Problem;

fn values(bytes: impl AsRef<[u8]>) -> Vec<Value> {
    let mut problems = Vec::new();
    let documents = read("a.yaml", bytes.as_ref(), &mut problems);
    assert!(!problems.iter().any(Problem::is_error), "{problems:?}");
    documents.into_iter().map(|document| document.value).collect()
}

fn complaint(bytes: impl AsRef<[u8]>) -> String {
    let mut problems = Vec::new();
    read("a.yaml", bytes.as_ref(), &mut problems);
    problems.first().expect("a problem").to_string()
}

#[test]
fn scalars_mean_what_they_mean_to_kubectl() {
    let cases = [
        ("0644", json!(420)),
        ("08", json!(8)),
        ("1_000", json!(1000)),
        ("0x1F", json!(31)),
        ("-0b11", json!(-3)),
        ("1.0", json!(1)),
        ("12e3", json!(12000)),
        ("yes", json!(true)),
        ("yEs", json!("yEs")),
        ("'yes'", json!("yes")),
        ("22:22", json!("22:22")),
        ("2031-01-02", json!("2031-01-02")),
        ("!!str 1", json!("1")),
        ("!!binary aGk=", json!("hi")),
        ("", json!(null)),
        ("1e999", json!("1e999")),
    ];
    for (text, expected) in cases {
        assert_eq!(values(format!("v: {text}")), [json!({"v": expected})], "{text}");
    }
    assert_eq!(values("on: 1\n22: 2"), [json!({"true": 1, "22": 2})]);
}

#[test]
fn a_merge_overwrites_earlier_keys_and_yields_to_later_ones() {
    let text = "base: &base {a: 1, b: 1}\nout:\n  a: 2\n  <<: *base\n  b: 2\n";
    assert_eq!(values(text)[0]["out"], json!({"a": 1, "b": 2}));
}

#[test]
fn every_way_of_saving_a_file_gives_the_same_documents() {
    let clean = "a: |\n  é\n  x\n---\nb: 1\n";
    let utf16 = |bom: [u8; 2], bytes: fn(u16) -> [u8; 2]| {
        [bom.to_vec(), clean.encode_utf16().flat_map(bytes).collect()].concat()
    };
    let saved = [
        format!("\u{feff}{clean}").into_bytes(),
        clean.replace('\n', "\r\n").into_bytes(),
        clean.trim_end().into(),
        format!("--- # start\n{clean}---\n# end\n").into_bytes(),
        utf16([0xFF, 0xFE], u16::to_le_bytes),
        utf16([0xFE, 0xFF], u16::to_be_bytes),
    ];
    for bytes in saved {
        assert_eq!(values(bytes), [json!({"a": "é\nx\n"}), json!({"b": 1})]);
    }
}

#[test]
fn bytes_that_are_not_text_are_refused_with_their_line() {
    assert_eq!(decode(b"\xFF\xFEa\0b"), Err(1), "half a UTF-16 unit");
    assert_eq!(decode(b"\xFF\xFE\x00\xD8a\0"), Err(1), "half a surrogate pair");
    assert_eq!(decode(b"a\nb\0"), Err(2));
    assert_eq!(decode(b"\xEF\xBB\xBFa\n\n\xFF"), Err(3));
}

#[test]
fn slips_are_named_with_their_line() {
    assert!(complaint("a: 1\n---\nb:\n\tc: 1\n").starts_with("a.yaml:4: error"));
    assert!(complaint("b:\n\tc: 1\n").ends_with("indent with spaces, not tabs"));
    assert!(complaint(b"a: 1\nb: caf\xe9\n").starts_with("a.yaml:2: error: the file is neither UTF-8"));
    assert!(complaint("a: 1\na: 2\n").starts_with("a.yaml:2: warning: this key is repeated"));
    assert!(complaint("a: 1\n...\nb: 2\n").starts_with("a.yaml:3: warning: text after"));
    assert!(complaint("a: {{ x }}\n").contains("quotes"));
}

#[test]
fn bombs_are_refused() {
    let mut bomb = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n".to_owned();
    for level in 1..12 {
        bomb += &format!("a{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 9].join(", "));
    }
    assert!(complaint(bomb).contains("aliases expand"));
    assert!(complaint(format!("a: {}{}", "[".repeat(150), "]".repeat(150))).contains("nested deeper"));
    assert!(complaint("a: &a [*a]").contains("error"));
}

#[test]
fn fields_are_located_in_yaml_and_json() {
    let documents =
        read("a.yaml", b"x: 1\n---\n# note\nspec:\n  list:\n  - a: [1]\n  - b: 2\n    c: 3\n", &mut Vec::new());
    assert_eq!(documents[1].origin.at.line, 4);
    assert_eq!(documents[1].origin.locate("spec.list[1].c").line, 8);
    assert_eq!(documents[1].origin.locate("spec.list[1].absent.deeper").line, 7);
    let documents = read("a.json", b"{}\n{\n \"items\": [\n  {},\n  {\"a\":\n 1}]}", &mut Vec::new());
    assert_eq!(documents[1].origin.items(2)[1].at.line, 5);
}

#[test]
fn what_is_written_reads_back_and_noise_never_panics() {
    let pieces = [
        "yes", "0644", "1_0", "~", "a", " ", "\n", ": ", "#", "- ", "---", "é", "'", "\"", "*a", "&a", "[", "}", "\t",
        "<<", "...",
    ];
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..3000 {
        let text: String = (0..random.usize(..6)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        read("a.yaml", text.as_bytes(), &mut Vec::new());
        let value = json!({"v": text, "m": {text.clone(): [text]}});
        assert_eq!(values(write(&value)), [value]);
    }
}

#[test]
fn a_document_is_parsed_once_more_however_many_lines_are_asked_for() {
    let items: String = (0..2000).map(|index| format!("- field{index}: 1\n")).collect();
    let documents = read("a.yaml", format!("items:\n{items}").as_bytes(), &mut Vec::new());
    let before = locate::PARSES.get();
    for (index, item) in documents[0].origin.items(2000).iter().enumerate() {
        assert_eq!(item.locate(&format!("field{index}")).line, index + 2);
    }
    assert_eq!(locate::PARSES.get() - before, 1);
}
