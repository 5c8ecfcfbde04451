import { h } from "../dom.js";
import * as ui from "../parts.js";
import { current, link } from "../route.js";
import { use } from "../store.js";

const PAGE = 20;
const PRUNES_SHOWN = 1000;

/** @type {Record<Schemas["RolloutState"], [ui.Tone, string]>} */
const STATES = {
  Complete: ["good", "Complete"],
  Progressing: ["busy", "In progress"],
  AwaitingPromotion: ["wait", "Awaiting promotion"],
  Waiting: ["wait", "Waiting"],
  Halted: ["bad", "Halted"],
  RolledBack: ["bad", "Rolled back"],
  Aborted: ["bad", "Aborted"],
};

/** @type {Record<Schemas["Step"], ui.Tone>} */
const STEPS = { Done: "good", Updating: "busy", Soaking: "busy", Waiting: "wait", Skipped: "none" };

/** @param {Schemas["StageStatus"]} stage */
function stage({ name, needsPromotion, clusters }) {
  /** @type {Map<string, Schemas["ClusterProgress"][]>} */
  const alike = new Map();
  for (const cluster of clusters) {
    const key = JSON.stringify({ ...cluster, name: "" });
    alike.set(key, [...(alike.get(key) ?? []), cluster]);
  }
  /** @param {Schemas["ClusterProgress"][]} group */
  const lines = (group) => {
    const [{ state, heldAt, waitingFor }] = group;
    const names = group.map((cluster) => [ui.clusterLink(cluster.name), " "]);
    return h(
      "div.group",
      {},
      ui.badge(STEPS[state], [state, heldAt && [" at ", ui.commitId(heldAt)]]),
      group.length > 6
        ? h("details", {}, h("summary", {}, ui.count(group.length, "cluster")), names)
        : h("p", {}, names),
      waitingFor && h("p.muted", {}, `Waits for ${waitingFor}`),
    );
  };
  return h(
    "li",
    {},
    h("h3", {}, name, needsPromotion && h("span.muted", {}, " · manual")),
    [...alike.values()].map(lines),
  );
}

/** @param {Schemas["Rollout"]} rollout */
function rollout({ name, change, state, reason, stages, decisions }) {
  const isStopped = STATES[state][0] === "bad";
  const gate = stages.find(({ needsPromotion }) => needsPromotion)?.name;
  const commit = use("Fleet", "fleet").data?.commit;
  const what = commit ? `${commit.id.slice(0, 7)} (${commit.subject})` : "this change";
  const isEarly = state !== "AwaitingPromotion";
  const question = `Let ${name}, as of ${what}, go to stage ${gate}?${isEarly ? " The stages before it are not done. It will open with no further question once they are." : ""}`;
  const tools = [
    ui.badge(...STATES[state]),
    isStopped &&
      ui.action(
        "Try again",
        "rollouts/promote",
        { name, change, stage: "" },
        { question: `Have ${name} try the same change again?` },
      ),
    !isStopped &&
      gate &&
      ui.action(
        `Promote to ${gate}${isEarly ? " in advance" : ""}`,
        "rollouts/promote",
        { name, change, stage: gate },
        { primary: !isEarly, question },
      ),
    state !== "Complete" &&
      state !== "Aborted" &&
      ui.action(
        "Abort",
        "rollouts/abort",
        { name, change },
        { question: `Return every cluster of ${name} to its last good version?` },
      ),
  ];
  /** @param {Schemas["Decision"]} decision */
  const decided = ({ action, stage, by, at }) =>
    h(
      "p.note.muted",
      {},
      { Promote: `Promoted to ${stage}`, Abort: "Aborted", Retry: "Tried again" }[action],
      ` by ${by}, `,
      ui.ago(at),
    );
  const target =
    state !== "Complete" &&
    h(
      "p.note",
      {},
      `It brings its templates to ${what}. `,
      h("a", { href: link("history", { kind: "Commit" }) }, "See what has changed"),
    );
  return ui.card(
    name,
    tools,
    target,
    reason && h("p.note", {}, `It ${reason}.`),
    h("ol.stages", {}, stages.map(stage)),
    decisions?.map(decided),
  );
}

/** @param {Schemas["PrunePage"]} held */
function prunes({ items, total }) {
  const approval = items.find((prune) => prune.approval)?.approval;
  const question = `Delete ${total === 1 ? "this object" : `these ${total} objects`}? That cannot be undone.`;
  return ui.card(
    "Held deletions",
    approval && ui.action(`Approve ${ui.count(total, "deletion")}`, "prunes/approve", { approval }, { question }),
    total
      ? ui.table(
          ["Object", "Cluster", "Held because"],
          items.map(({ object, cluster, reason }) => [object, ui.clusterLink(cluster), ui.sentence(reason)]),
        )
      : ui.empty("The prune brake holds nothing."),
    total > items.length && h("p.note.muted", {}, `And ${ui.count(total - items.length, "more deletion")}.`),
  );
}

export function rolloutsPage() {
  const { q, offset } = current().params;
  const held = use("PrunePage", "prunes", { limit: PRUNES_SHOWN });
  const none = q ? "No rollout matches." : "There is no RolloutPolicy, so each change goes to all clusters at once.";
  const rollouts = ui.when(use("RolloutPage", "rollouts", { q, offset, limit: PAGE }), (page) =>
    page.total ? [page.items.map(rollout), ui.pager(page, PAGE)] : h("section.card", {}, ui.empty(none)),
  );
  const parts = [rollouts, ui.when(held, prunes)];
  return [
    h("header.title", {}, h("h1", {}, "Rollouts"), h("div.tools", {}, ui.search("Search"))),
    held.data?.total ? parts.reverse() : parts,
  ];
}
