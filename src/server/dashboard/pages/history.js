import { h } from "../dom.js";
import * as ui from "../parts.js";
import { current } from "../route.js";
import { use } from "../store.js";

const PAGE = 50;

/** @type {Record<Schemas["CommitOutcome"] | Schemas["HistoryKind"], ui.Tone>} */
const TONES = {
  Deploying: "busy",
  Applied: "warn",
  Deployed: "good",
  Failed: "bad",
  Refused: "bad",
  Replaced: "wait",
  Commit: "none",
  Failover: "warn",
  Drift: "busy",
  Action: "good",
};

/** @param {Schemas["HistoryEntry"]} entry */
function item({ at, kind, title, who, commit, outcome, cause, seconds, changes, more }) {
  const summary =
    kind === "Commit"
      ? `${ui.count(changes.length, "change")}${more ? `, and ${ui.count(more, "more write")}` : ""}`
      : "Where they went";
  const rows = changes.map(({ action, template, clusters }) => [template, ui.sentence(action), clusters.join(", ")]);
  return h(
    "li",
    { "data-key": `${at} ${commit || title}` },
    ui.badge(TONES[outcome ?? kind], outcome === "Applied" ? "Applied, not healthy" : (outcome ?? kind)),
    h(
      "div",
      {},
      h("p", {}, commit && [ui.commitId(commit), " "], title),
      h(
        "p.muted",
        {},
        who && `${who}, `,
        ui.ago(at),
        seconds !== null && `, took ${ui.duration(seconds)}`,
        outcome === "Deployed" && !changes.length && ", changed nothing",
      ),
      cause && h("p.muted", {}, cause),
      changes.length > 0 && h("details", {}, h("summary", {}, summary), ui.table(["Object", "What", "Clusters"], rows)),
    ),
  );
}

export function historyPage() {
  const { q, kind, offset } = current().params;
  const kinds = [
    ["", "Everything"],
    ["Commit", "Commits"],
    ["Failover", "Failovers"],
    ["Drift", "Drift repairs"],
    ["Action", "Actions"],
  ];
  return [
    h("header.title", {}, h("h1", {}, "History")),
    ui.card(
      "Newest first",
      [ui.search("Search"), ui.choice("Kind", "kind", kinds)],
      ui.when(use("HistoryEntryPage", "history", { q, kind, offset, limit: PAGE }), (page) =>
        page.total
          ? [h("ul.problems", {}, page.items.map(item)), ui.pager(page, PAGE)]
          : ui.empty(q || kind ? "Nothing matches." : "Nothing has happened yet."),
      ),
    ),
  ];
}
