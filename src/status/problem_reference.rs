//! The reference of problem codes, made from their definitions.

use flotilla_core::problem::Code;

const INTRODUCTION: &str = r#"# Problems

This page is generated from the code. `status`, `plan` and `explain` list problems with `--output json`, and so do the
[HTTP API](dashboard.md) and the published status.

```sh
flotilla status --output json | jq '.problems[] | select(.code == "ApplyFailed") | [.cluster, .object.name]'
```

| Field | Meaning |
|---|---|
| `code` | What kind of thing is wrong. A code keeps its name and meaning, and a release may add codes |
| `severity` | `error`, `warning` or `notice`. One code can have several |
| `file`, `line` | The place in the repository. Line 0 is the whole file, and an empty file name the whole fleet |
| `object` | The `group`, `kind`, `namespace` and `name` of the object, if the problem is about one. For `InvalidField`, they are as the file has them |
| `cluster` | The cluster, if the problem is about exactly one |
| `rollout` | The rollout, if the problem is about one |
| `cause`, `hint` | What is wrong and what to do, for people. Any release may reword them, so match on the fields above |
| `detail` | The cause without the object and the cluster, if other clusters can have the same problem |
"#;

#[test]
fn the_generated_problem_reference_is_current() {
    let mut page = INTRODUCTION.to_owned();
    for (heading, codes) in Code::GROUPS {
        page += &format!("\n## {heading}\n\n| Code | Meaning |\n|---|---|\n");
        for code in *codes {
            page += &format!("| `{code}` | {} |\n", code.meaning().trim_end_matches('.'));
        }
    }
    crate::assert_generated("docs/problems.md", &page);
}
