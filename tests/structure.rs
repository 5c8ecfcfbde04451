//! Rules about the code's own shape: no files import each other, and the planner's crate depends on no I/O.
//!
//! A file imports another if it names something there, in a `use` item or in an inline path. Declaring a child with
//! `mod x;` is no import, but re-exporting from the child is one. Code that only tests compile is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::buffer::{Cursor, TokenBuffer};
use syn::visit::{self, Visit};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The names between a path's `::`.
type Segments = Vec<String>;
/// The text of each file of one crate, by its path from the crate's `src`.
type Sources = BTreeMap<String, String>;
/// For each file, the files that it imports, each with the paths that lead there.
type Imports = BTreeMap<String, BTreeMap<String, BTreeSet<String>>>;

/// A path as it is written, with the module that it is written in.
struct Mention {
    module: Segments,
    path: Segments,
}

/// What one file says about other modules.
#[derive(Default)]
struct Mentions {
    /// The module being visited: the file's own, or an inline one inside it.
    module: Segments,
    all: Vec<Mention>,
    /// Each name that a `use` brings into scope, with the index of its path in `all`.
    aliases: BTreeMap<String, usize>,
    test_modules: Vec<Segments>,
}

impl Mentions {
    fn of(module: Segments, syntax: &syn::File) -> Self {
        let mut mentions = Self { module, ..Self::default() };
        mentions.visit_file(syntax);
        mentions
    }

    fn add(&mut self, path: Segments) {
        self.all.push(Mention { module: self.module.clone(), path });
    }

    /// A name alone is a local, or is counted at the `use` that brings it in.
    fn add_inline(&mut self, path: Segments) {
        if path.len() > 1 {
            self.add(path);
        }
    }

    fn add_use(&mut self, mut path: Segments, tree: &syn::UseTree) {
        match tree {
            syn::UseTree::Path(step) => {
                path.push(step.ident.to_string());
                self.add_use(path, &step.tree);
            }
            syn::UseTree::Group(group) => {
                for item in &group.items {
                    self.add_use(path.clone(), item);
                }
            }
            syn::UseTree::Glob(_) => self.add(path),
            syn::UseTree::Name(leaf) => self.add_use_leaf(path, &leaf.ident, None),
            syn::UseTree::Rename(leaf) => self.add_use_leaf(path, &leaf.ident, Some(&leaf.rename)),
        }
    }

    fn add_use_leaf(&mut self, mut path: Segments, name: &syn::Ident, rename: Option<&syn::Ident>) {
        if name != "self" {
            path.push(name.to_string());
        }
        if let Some(alias) = rename.map(ToString::to_string).or(path.last().cloned()) {
            self.aliases.insert(alias, self.all.len());
        }
        self.add(path);
    }

    /// Finds the paths in a macro's arguments, which `syn` leaves as tokens.
    fn add_from_tokens(&mut self, mut cursor: Cursor) {
        let mut path = Segments::new();
        while let Some((_, next)) = cursor.token_tree() {
            if let Some((name, _)) = cursor.ident() {
                path.push(name.to_string());
                if let Some(rest) = after_path_separator(next) {
                    cursor = rest;
                    continue;
                }
            }
            self.add_inline(std::mem::take(&mut path));
            if let Some((inside, ..)) = cursor.any_group() {
                self.add_from_tokens(inside);
            }
            cursor = next;
        }
    }

    /// The path from the crate's root, or `None` for one that leads into another crate.
    fn resolve(&self, mention: &Mention, files: &BTreeMap<Segments, String>) -> Option<Segments> {
        if let Some(path) = from_crate_root(mention, files) {
            return Some(path);
        }
        let (first, rest) = mention.path.split_first()?;
        let imported = from_crate_root(&self.all[*self.aliases.get(first)?], files)?;
        Some([&imported, rest].concat())
    }
}

impl Visit<'_> for Mentions {
    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        self.module.push(item.ident.to_string());
        if item.ident == "tests" || item.attrs.iter().any(is_cfg_test) {
            self.test_modules.push(self.module.clone());
        } else {
            visit::visit_item_mod(self, item);
        }
        self.module.pop();
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        if !item.attrs.iter().any(is_cfg_test) {
            self.add_use(Segments::new(), &item.tree);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add_inline(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.add_from_tokens(TokenBuffer::new2(call.tokens.clone()).begin());
    }

    /// `pub(in crate::x)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

fn is_cfg_test(attribute: &syn::Attribute) -> bool {
    attribute.path().is_ident("cfg") && attribute.parse_args::<syn::Ident>().is_ok_and(|name| name == "test")
}

fn after_path_separator(cursor: Cursor) -> Option<Cursor> {
    let (first, rest) = cursor.punct()?;
    let (second, rest) = rest.punct()?;
    (first.as_char() == ':' && second.as_char() == ':').then_some(rest)
}

/// Resolves a path that starts with `crate`, `super`, `self` or the name of a child's file.
fn from_crate_root(mention: &Mention, files: &BTreeMap<Segments, String>) -> Option<Segments> {
    let first = mention.path.first()?;
    let child = [&mention.module, &mention.path[..1]].concat();
    if !["crate", "super", "self"].contains(&first.as_str()) && !files.contains_key(&child) {
        return None;
    }
    let mut resolved = mention.module.clone();
    for segment in &mention.path {
        match segment.as_str() {
            "crate" => resolved.clear(),
            "super" => drop(resolved.pop()),
            "self" => {}
            _ => resolved.push(segment.clone()),
        }
    }
    Some(resolved)
}

fn module_of(file: &str) -> Segments {
    let mut module: Segments = file.trim_end_matches(".rs").split('/').map(String::from).collect();
    if file == "lib.rs" || file.ends_with("/mod.rs") {
        module.pop();
    }
    module
}

/// `src` is the crate's source folder from the top of the repository, and starts each file's name in the result.
fn imports_in(src: &str, sources: &Sources) -> Imports {
    let mut files = BTreeMap::new();
    let mut mentions_by_module = BTreeMap::new();
    for (file, text) in sources {
        let syntax = syn::parse_file(text).unwrap_or_else(|error| panic!("{src}/{file}: {error}"));
        files.insert(module_of(file), format!("{src}/{file}"));
        mentions_by_module.insert(module_of(file), Mentions::of(module_of(file), &syntax));
    }
    let test_modules: Vec<_> = mentions_by_module.values().flat_map(|mentions| &mentions.test_modules).collect();
    let mut imports = Imports::new();
    for (module, mentions) in &mentions_by_module {
        if test_modules.iter().any(|test_module| module.starts_with(test_module)) {
            continue;
        }
        let from = &files[module];
        for path in mentions.all.iter().filter_map(|mention| mentions.resolve(mention, &files)) {
            let Some(to) = (0..=path.len()).rev().find_map(|length| files.get(&path[..length])) else { continue };
            if from != to {
                let name = [&["crate".to_owned()], &path[..]].concat().join("::");
                imports.entry(from.clone()).or_default().entry(to.clone()).or_default().insert(name);
            }
        }
    }
    imports
}

/// The files that `start` imports, directly or not. They include `start` only if it is in a cycle.
fn reachable_from<'a>(start: &'a str, imports: &'a Imports) -> BTreeSet<&'a str> {
    let mut reached = BTreeSet::new();
    let mut unvisited = vec![start];
    while let Some(file) = unvisited.pop() {
        for imported in imports.get(file).into_iter().flat_map(BTreeMap::keys) {
            if reached.insert(imported.as_str()) {
                unvisited.push(imported);
            }
        }
    }
    reached
}

/// Describes each largest group of files that all reach one another, with the imports among them.
fn cycles_in(src: &str, sources: &Sources) -> Vec<String> {
    let imports = imports_in(src, sources);
    let reach: BTreeMap<_, _> = imports.keys().map(|file| (file.as_str(), reachable_from(file, &imports))).collect();
    let mut cycles = BTreeSet::new();
    for (file, reached) in &reach {
        let leads_back = |other: &&str| reach.get(other).is_some_and(|theirs| theirs.contains(file));
        let cycle: BTreeSet<&str> = reached.iter().copied().filter(leads_back).collect();
        if !cycle.is_empty() {
            cycles.insert(cycle);
        }
    }
    cycles.iter().map(|cycle| describe(cycle, &imports)).collect()
}

fn describe(cycle: &BTreeSet<&str>, imports: &Imports) -> String {
    let mut text = format!("a cycle of {} files:\n", cycle.len());
    for from in cycle {
        for (to, paths) in &imports[*from] {
            if cycle.contains(to.as_str()) {
                let paths: Vec<_> = paths.iter().map(String::as_str).collect();
                text += &format!("  {from} imports {to} ({})\n", paths.join(", "));
            }
        }
    }
    text
}

fn read_sources(src: &Path) -> Sources {
    let mut sources = Sources::new();
    let mut folders = vec![src.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir().unwrap() {
            let path = entry.unwrap().path();
            if path.is_dir() {
                folders.push(path);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let file = path.strip_prefix(src).unwrap().display().to_string();
                sources.insert(file, fs::read_to_string(&path).unwrap());
            }
        }
    }
    // The binary is a crate of its own, so nothing can import it.
    sources.remove("main.rs");
    sources
}

#[test]
fn no_files_import_each_other() {
    let mut folders = BTreeSet::from(["src".to_owned()]);
    for entry in Path::new(ROOT).join("crates").read_dir().unwrap() {
        folders.insert(format!("crates/{}/src", entry.unwrap().file_name().display()));
    }
    let mut cycles = Vec::new();
    for src in &folders {
        let sources = read_sources(&Path::new(ROOT).join(src));
        assert!(sources.contains_key("lib.rs"), "{src} was not read");
        cycles.extend(cycles_in(src, &sources));
    }
    assert!(
        cycles.is_empty(),
        "{}Move what the files share into a file of its own, and import it from there.",
        cycles.concat()
    );
}

/// This keeps the planner free of I/O, and its tests quick to build.
#[test]
fn the_core_crate_depends_on_no_client_runtime_or_command_line_parser() {
    let manifest = fs::read_to_string(Path::new(ROOT).join("crates/core/Cargo.toml")).unwrap();
    let is_separator = |character: char| !character.is_ascii_alphanumeric() && !"-_".contains(character);
    let lines = manifest.lines().filter(|line| !line.trim_start().starts_with('#'));
    let words: BTreeSet<_> = lines.flat_map(|line| line.split(is_separator)).collect();
    for banned in ["git2", "tokio", "reqwest", "kube", "clap"] {
        assert!(!words.contains(banned), "crates/core/Cargo.toml names {banned}; put what needs it in another crate");
    }
}

fn cycles_among(src: &str, files: &[(&str, &str)]) -> Vec<String> {
    cycles_in(src, &files.iter().map(|(file, text)| (file.to_string(), text.to_string())).collect())
}

#[test]
fn a_cycle_of_two_files_is_found_however_the_import_is_written() {
    let expected =
        "a cycle of 2 files:\n  src/a.rs imports src/b.rs (crate::b::B)\n  src/b.rs imports src/a.rs (crate::a::A)\n";
    for text in [
        "use crate::a::A;",
        "use super::{a::{A as Other}, c};",
        "fn f(_: Vec<crate::a::A>) {}",
        "fn f() { assert!(matches!(x, Some(super::a::A))); }",
        "mod inline { use super::super::a::A; }",
        "use crate as root; type T = root::a::A;",
    ] {
        let files = [("lib.rs", "mod a; mod b; mod c;"), ("a.rs", "use crate::b::B;"), ("b.rs", text), ("c.rs", "")];
        assert_eq!(cycles_among("src", &files), [expected], "{text}");
    }
}

#[test]
fn a_cycle_through_a_re_export_is_found() {
    let files = [
        ("lib.rs", "mod shop; mod user;"),
        ("shop/mod.rs", "mod cart; mod item; pub use cart::Cart;"),
        ("shop/cart.rs", "use super::item::Item;"),
        ("shop/item.rs", "use super::Cart;"),
        ("user.rs", "use crate::shop::Cart;"),
    ];
    let expected = [
        "a cycle of 3 files:\n",
        "  src/shop/cart.rs imports src/shop/item.rs (crate::shop::item::Item)\n",
        "  src/shop/item.rs imports src/shop/mod.rs (crate::shop::Cart)\n",
        "  src/shop/mod.rs imports src/shop/cart.rs (crate::shop::cart::Cart)\n",
    ];
    assert_eq!(cycles_among("src", &files), [expected.concat()]);
}

#[test]
fn declarations_comments_strings_and_tests_make_no_cycle() {
    let files = [
        ("lib.rs", "mod a; mod b; struct Shared;"),
        ("a.rs", "use crate::{Shared, b::{B, fixtures::F, tests::deep::D}};"),
        (
            "b/mod.rs",
            "/// [`crate::a::A`]
             pub(in crate::a) fn f() { println!(\"crate::a::A\"); }
             #[cfg(test)] mod inline { use crate::a::A; }
             #[cfg(test)] mod fixtures;
             mod tests;",
        ),
        ("b/fixtures.rs", "use crate::a::A;"),
        ("b/tests/deep.rs", "use crate::a::A;"),
    ];
    assert_eq!(cycles_among("src", &files), [""; 0]);
}
