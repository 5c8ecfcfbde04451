//! Properties of the code that keeps a path inside a repository or a cluster.

use flotilla_core::json::{entries, items};
use flotilla_repo::load::files::Files;
use flotilla_repo::load::kustomize::{InputFile, Scanned, scan};
use flotilla_repo::source::memory_tree::MemoryTree;
use serde_json::{Value, json};
use url::Url;

use super::input::split_first_line;
use crate::server::proxy::{ROOT, destination};

/// The fields in which `kustomize` takes an entry for a folder, which it then builds wherever that is.
const BASE_FIELDS: [&str; 6] = ["resources", "bases", "components", "generators", "transformers", "validators"];

/// Whether `path` leaves the repository when it is joined to `folder` by its text alone, as Go does.
fn leaves_repository(folder: &str, path: &str) -> bool {
    let mut depth = 0;
    for step in folder.split('/').chain(path.split('/')) {
        match step {
            "" | "." => {}
            ".." if depth == 0 => return true,
            ".." => depth -= 1,
            _ => depth += 1,
        }
    }
    path.starts_with('/')
}

/// A kustomization that the scan accepts names nothing outside the repository, and only the repository's files are
/// copied for it. The text is tried as a whole kustomization, and as an entry of the field on its first line.
pub fn kustomize_scan(text: &str) {
    let (field, entry) = split_first_line(text);
    for kustomization in [text.to_owned(), json!({field: [entry]}).to_string()] {
        for allow_remote in [false, true] {
            check_scan(&kustomization, allow_remote);
        }
    }
}

fn check_scan(kustomization: &str, allow_remote: bool) {
    let tree = MemoryTree::of(&[
        (".git/config", "private"),
        ("app/kustomization.yaml", kustomization),
        ("app/a.yaml", "a: 1"),
        ("app/link", "-> ../deep/base"),
        ("app/x{/b.yaml", "b: 1"),
        ("deep/base/kustomization.yaml", "resources: [c.yaml]"),
        ("deep/base/c.yaml", "c: 1"),
        ("git", "-> .git"),
        ("out", "-> .."),
    ]);
    let Scanned { inputs, problems } = scan(&mut Files::new(&tree), "app", allow_remote);
    if !problems.is_empty() {
        return;
    }
    assert!(allow_remote || !inputs.has_remote);
    for (path, InputFile { file, .. }) in &inputs.files {
        assert!(!leaves_repository("", path), "{path}");
        assert!(tree.0.contains_key(&file.target) && !file.target.starts_with(".git/"), "{}", file.target);
    }
    for (folder, checked) in &inputs.kustomizations {
        for (field, list) in entries(checked).filter(|(field, _)| BASE_FIELDS.contains(&&*field.to_lowercase())) {
            for entry in items(list).iter().filter_map(Value::as_str) {
                assert!(!leaves_repository(folder, entry), "{field} of {folder} has {entry:?}");
            }
        }
    }
}

/// What the proxy forwards stays below the member's address, also behind gateways that decode the path.
pub fn proxy_paths(text: &str) {
    const MEMBER: &str = "https://gateway.example/clusters/eu/";
    let Ok(uri) = format!("{ROOT}{text}").parse::<http::Uri>() else { return };
    let Some((cluster, forwarded)) = destination(&uri) else { return };
    let proxy_root = format!("{ROOT}{cluster}/proxy");
    assert!(
        !cluster.contains('/') && (uri.path() == proxy_root || uri.path().starts_with(&format!("{proxy_root}/"))),
        "{cluster}"
    );
    let forwarded: http::Uri = forwarded.parse().expect("a path that can be sent");
    assert_eq!((forwarded.authority(), forwarded.query()), (None, uri.query()));
    let mut path = forwarded.path().to_owned();
    // Each round is one more gateway that decodes the path.
    for _ in 0..3 {
        // A URL parser drops tabs and line breaks, and cuts at `?` and `#`, where a gateway's decoded path would not.
        let steps = path.replace(|c: char| c.is_control() || "?# ".contains(c), "_");
        let resolved = Url::parse(&format!("{MEMBER}.{steps}")).expect("any path is valid");
        assert!(resolved.as_str().starts_with(MEMBER), "{path} leads to {resolved}");
        let as_form = path.replace(['&', '=', '+'], "_");
        path = url::form_urlencoded::parse(as_form.as_bytes()).map(|(decoded, _)| decoded).collect();
    }
}
