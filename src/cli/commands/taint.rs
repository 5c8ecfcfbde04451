//! `taint`, and its two short forms, `cordon` and `uncordon`.

use anyhow::{Result, ensure};
use flotilla_core::api::names::{is_label_key, is_label_value};
use flotilla_core::api::taint::{Effect, Taint, UNSCHEDULABLE};
use flotilla_core::json::{items, text};
use flotilla_core::yaml::edit::{Editor, FieldRef};
use serde_json::{Value, json};

use crate::cli::exit::Exit;
use crate::cli::output::say;
use crate::cli::working_tree::WorkingTreeFlags;

#[derive(clap::Args)]
pub struct ClusterArgs {
    /// The Cluster's name
    cluster: String,
    #[command(flatten)]
    tree: WorkingTreeFlags,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: ClusterArgs,
    /// `KEY[=VALUE]:EFFECT` adds a taint, and `KEY[:EFFECT]-` removes it
    #[arg(required = true, value_parser = parse, value_name = "TAINT")]
    changes: Vec<TaintEdit>,
    /// Replace the value of a taint that is there
    #[arg(long)]
    overwrite: bool,
}

#[derive(Clone, Debug, PartialEq)]
enum TaintEdit {
    Add(Taint),
    /// A key, and an effect unless every effect is meant.
    Remove(String, Option<Effect>),
}

fn parse(word: &str) -> Result<TaintEdit, &'static str> {
    let is_removal = word.ends_with('-');
    let body = word.strip_suffix('-').unwrap_or(word);
    let (key_and_value, effect) = match body.split_once(':') {
        Some((key_and_value, effect)) => (key_and_value, Some(parse_effect(effect)?)),
        None => (body, None),
    };
    let (key, value) = key_and_value.split_once('=').unwrap_or((key_and_value, ""));
    if !is_label_key(key) || !is_label_value(value) {
        return Err("the key and value must be valid as a label's");
    }
    if is_removal {
        return Ok(TaintEdit::Remove(key.into(), effect));
    }
    let effect = effect.ok_or("add an effect, as in `maintenance:NoSchedule`")?;
    Ok(TaintEdit::Add(Taint { value: value.into(), ..Taint::new(key, effect) }))
}

fn parse_effect(name: &str) -> Result<Effect, &'static str> {
    serde_json::from_value(name.into()).map_err(|_| "the effect is NoSchedule, PreferNoSchedule or NoExecute")
}

pub async fn cordon(target: ClusterArgs) -> Result<Exit> {
    let changes = vec![TaintEdit::Add(Taint::new(UNSCHEDULABLE, Effect::NoSchedule))];
    run(Args { target, changes, overwrite: true }).await
}

pub async fn uncordon(target: ClusterArgs) -> Result<Exit> {
    let changes = vec![TaintEdit::Remove(UNSCHEDULABLE.into(), Some(Effect::NoSchedule))];
    run(Args { target, changes, overwrite: true }).await
}

pub async fn run(args: Args) -> Result<Exit> {
    let ClusterArgs { cluster, tree } = &args.target;
    let has_changed = tree.open().await?.edit_cluster(cluster, |editor, place| {
        let spec = place.at("spec");
        for change in &args.changes {
            match change {
                TaintEdit::Add(taint) => add(editor, &spec, taint, args.overwrite)?,
                TaintEdit::Remove(key, effect) => remove(editor, &spec, key, *effect)?,
            }
        }
        Ok(())
    })?;
    if !has_changed {
        say(format_args!("{cluster} is like that already."));
        return Ok(Exit::Success);
    }
    tree.finish_edit().await
}

fn add(editor: &mut Editor, spec: &FieldRef, taint: &Taint, overwrite: bool) -> Result<()> {
    let key = &taint.key;
    let current = current_taints(editor, spec);
    let replaced = positions(&current, key, Some(taint.effect));
    if let [only] = replaced[..] {
        if text(&current[only]["value"]) == taint.value {
            return Ok(());
        }
        ensure!(overwrite, "it has the taint {key} with another value; pass --overwrite to replace it");
    }
    remove_at(editor, spec, &replaced)?;
    editor.push(spec, "taints", json!(taint))
}

fn remove(editor: &mut Editor, spec: &FieldRef, key: &str, effect: Option<Effect>) -> Result<()> {
    let removed = positions(&current_taints(editor, spec), key, effect);
    // To uncordon a cluster that is not cordoned is no error.
    ensure!(!removed.is_empty() || key == UNSCHEDULABLE, "it has no such taint `{key}`");
    remove_at(editor, spec, &removed)
}

fn current_taints(editor: &Editor, spec: &FieldRef) -> Vec<Value> {
    editor.get(&spec.at("taints")).map(items).unwrap_or_default().to_vec()
}

/// Where `taints` has this key, with this effect if one is given.
fn positions(taints: &[Value], key: &str, effect: Option<Effect>) -> Vec<usize> {
    let is_match = |taint: &Value| taint["key"] == key && effect.is_none_or(|effect| taint["effect"] == effect.name());
    (0..taints.len()).filter(|position| is_match(&taints[*position])).collect()
}

/// A list that would be left empty is removed whole.
fn remove_at(editor: &mut Editor, spec: &FieldRef, positions: &[usize]) -> Result<()> {
    let list = spec.at("taints");
    if !positions.is_empty() && positions.len() == current_taints(editor, spec).len() {
        return editor.remove(&list);
    }
    for position in positions.iter().rev() {
        editor.remove(&list.at(position))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn taints_are_written_as_for_kubectl() {
        let added = Taint { value: "x".into(), ..Taint::new("a.io/b", Effect::NoExecute) };
        assert_eq!(parse("a.io/b=x:NoExecute"), Ok(TaintEdit::Add(added)));
        assert_eq!(parse("a-"), Ok(TaintEdit::Remove("a".into(), None)));
        assert_eq!(parse("a=x:NoSchedule-"), Ok(TaintEdit::Remove("a".into(), Some(Effect::NoSchedule))));
        assert!(["a", "a:Never", ":NoSchedule", "a=b c:NoSchedule", "-"].iter().all(|wrong| parse(wrong).is_err()));
    }
}
