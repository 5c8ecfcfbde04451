//! A block in the words that the terminal and the comment share. Nothing is escaped here.

use super::block::{Block, Entry};
use super::facts::{
    Chart, ChartChange, CrdChange, Fact, FromMember, HookEvent, ImageChange, Note, ReleaseAction, SecretChange, Section,
};
use crate::problem::{clipped, count};
use crate::review::lists::listed;
use crate::review::preview::changes::Action;

/// The JSON has the rest of a longer line.
const LINE_LIMIT: usize = 1000;
/// As many as `docker images` shows.
const DIGEST_DIGITS: usize = 12;

/// One section of a block. It has at least one line.
pub struct Paragraph {
    pub title: &'static str,
    pub lines: Vec<String>,
}

impl Block {
    pub fn title(&self) -> String {
        format!("Release {} on {} ({})", self.name, listed(&self.clusters), self.at)
    }

    pub fn paragraphs(&self) -> Vec<Paragraph> {
        let mut paragraphs = Vec::new();
        for (section, entries) in &self.sections {
            if !entries.is_empty() {
                let lines = entries.iter().map(|entry| self.line(entry)).collect();
                paragraphs.push(Paragraph { title: title(*section), lines });
            }
        }
        paragraphs
    }

    /// Names clusters only if the fact does not hold on all, and then the fewer of the two sides.
    fn line(&self, entry: &Entry) -> String {
        let words = clipped(&in_words(&entry.fact), LINE_LIMIT);
        let others: Vec<_> = self.clusters.iter().filter(|cluster| !entry.clusters.contains(cluster)).collect();
        let own = listed(&entry.clusters);
        let is_list_cut = own != entry.clusters.join(", ");
        if others.is_empty() {
            words
        } else if is_list_cut && others.len() < entry.clusters.len() {
            format!("{words} (not on {})", listed(&others))
        } else {
            format!("{words} (on {own})")
        }
    }
}

fn title(section: Section) -> &'static str {
    match section {
        Section::Charts => "Chart",
        Section::Images => "Images",
        Section::Hooks => "Hooks that will run",
        Section::Crds => "CRDs",
        Section::Rbac => "RBAC",
        Section::Webhooks => "Webhooks",
        Section::Secrets => "Secrets",
        Section::VersionLabelsOnly => "Labels",
        Section::FromMembers => "Decided on each member",
    }
}

fn in_words(fact: &Fact) -> String {
    match fact {
        Fact::Chart(change) => chart(change),
        Fact::Image(change) => image(change),
        Fact::Hooks(event) => hooks(event),
        Fact::Crd(change) => crd(change),
        Fact::SameVersions { objects } if objects.len() == 1 => "1 CRD changes, and keeps its versions".into(),
        Fact::SameVersions { objects } => format!("{} CRDs change, and keep their versions", objects.len()),
        Fact::Rbac(Note { object, change }) | Fact::Webhook(Note { object, change }) => format!("{object} {change}"),
        Fact::Secret(change) => secret(change),
        Fact::VersionLabelsOnly { objects } if objects.len() == 1 => "1 object changes only its version labels".into(),
        Fact::VersionLabelsOnly { objects } => format!("{} objects change only their version labels", objects.len()),
        Fact::Member(used) => from_member(used),
    }
}

fn from_member(used: &FromMember) -> String {
    let mut parts = Vec::new();
    if !used.lookups.is_empty() {
        parts.push(format!("what it looks up, which is shown as missing: {}", listed(&used.lookups)));
    }
    if used.draws {
        parts.push("its generated values, which are shown as masks".into());
    }
    if used.revision {
        parts.push("whether it is an install or an upgrade, and its revision".into());
    }
    if parts.is_empty() { "its values from Secrets".into() } else { parts.join("; ") }
}

fn chart(change: &ChartChange) -> String {
    let named = |chart: &Option<Chart>| match chart {
        Some(chart) => format!("{} {}", chart.name, chart.version),
        None => "a chart that does not render".into(),
    };
    let before = named(&change.before);
    let after = named(&change.after);
    let words = match (change.action, &change.before, &change.after) {
        (ReleaseAction::Install, ..) => format!("installs {after}"),
        (ReleaseAction::Remove, ..) => format!("removes {before}"),
        (_, old, new) if old == new => format!("stays at {after}"),
        _ if before == after => format!("stays at {after}, but the chart's files change"),
        (_, Some(old), Some(new)) if old.name == new.name => format!("goes from {before} to {}", new.version),
        _ => format!("goes from {before} to {after}"),
    };
    match &change.held {
        Some(reason) => format!("{words}, with changes held: {reason}"),
        None => words,
    }
}

fn image(change: &ImageChange) -> String {
    let words = match (change.before.as_deref(), change.after.as_deref()) {
        (Some(before), Some(after)) => {
            let name = without_version(after);
            let version = after[name.len()..].trim_start_matches(':');
            let has_same_name = name == without_version(before) && !version.is_empty();
            format!(
                "{} → {}",
                with_short_digest(before),
                with_short_digest(if has_same_name { version } else { after })
            )
        }
        (Some(before), None) => format!("drops {}", with_short_digest(before)),
        (None, after) => format!("adds {}", with_short_digest(after.unwrap_or_default())),
    };
    format!("{}: {words}", listed(&change.objects))
}

fn without_version(image: &str) -> &str {
    let tagged = image.split_once('@').map_or(image, |(tagged, _)| tagged);
    match tagged.rsplit_once(':') {
        // A slash after the colon makes it a registry's port.
        Some((name, tag)) if !tag.contains('/') => name,
        _ => tagged,
    }
}

fn with_short_digest(image: &str) -> String {
    match image.split_once("@sha256:") {
        Some((tagged, digits)) => format!("{tagged}@sha256:{}", clipped(digits, DIGEST_DIGITS)),
        None => image.into(),
    }
}

/// A Job often comes with an account and four RBAC objects, which would hide it.
fn hooks(event: &HookEvent) -> String {
    let mut words = format!("{}: ", event.event);
    if event.runs.is_empty() {
        words += &listed(&event.objects);
    } else {
        words += &event.runs.join(", then ");
        let others = event.objects.len() - event.runs.len();
        if others > 0 {
            words += &format!(", with {}", count(others, "other object"));
        }
    }
    if let Some(why) = &event.held {
        words += &format!("; held, because {why}");
    }
    words
}

fn crd(change: &CrdChange) -> String {
    let CrdChange { action, name, versions } = change;
    let words = match action {
        Action::Create => format!("is new, with {}", versions.added.join(", ")),
        Action::Delete => "is deleted".into(),
        Action::Orphan => "leaves the release, and stays on the members".into(),
        Action::Update => {
            let mut parts = labelled(&[
                ("adds", &versions.added),
                ("drops", &versions.dropped),
                ("starts serving", &versions.newly_served),
                ("stops serving", &versions.no_longer_served),
            ]);
            if let (Some(before), Some(after)) = (&versions.stored_before, &versions.stored_after)
                && before != after
            {
                parts.push(format!("stores {after} in place of {before}"));
            }
            parts.join("; ")
        }
    };
    format!("CRD {name} {words}")
}

fn secret(change: &SecretChange) -> String {
    let SecretChange { object, action, changed, added, removed } = change;
    let words = match action {
        Action::Create if added.is_empty() => "is new".into(),
        Action::Create => format!("is new, with {}", added.join(", ")),
        Action::Update => labelled(&[("changes", changed), ("adds", added), ("drops", removed)]).join("; "),
        Action::Delete | Action::Orphan => "is deleted".into(),
    };
    format!("{object} {words}")
}

/// Each list that is not empty, after its verb.
fn labelled(lists: &[(&str, &Vec<String>)]) -> Vec<String> {
    let filled = lists.iter().filter(|(_, names)| !names.is_empty());
    filled.map(|(verb, names)| format!("{verb} {}", names.join(", "))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_named_again_only_if_its_name_changes() {
        let words = |before: &str, after: &str| {
            image(&ImageChange {
                objects: vec!["Pod a".into()],
                before: Some(before.into()),
                after: Some(after.into()),
            })
        };
        assert_eq!(words("r:5000/app:1", "r:5000/app:2"), "Pod a: r:5000/app:1 → 2");
        assert_eq!(words("r:5000/app", "r:6000/app"), "Pod a: r:5000/app → r:6000/app");
        assert_eq!(words("app:1", "app"), "Pod a: app:1 → app");
        assert_eq!(words("app:1", "other/app:1"), "Pod a: app:1 → other/app:1");
        assert_eq!(
            words("app:1", &format!("app:1@sha256:{}", "a".repeat(64))),
            "Pod a: app:1 → 1@sha256:aaaaaaaaaaaa…"
        );
    }
}
