import { h } from "../dom.js";
import * as ui from "../parts.js";
import { current, here } from "../route.js";
import { use } from "../store.js";

const PAGE = 100;

/** @param {Record<string, number>} shares */
function placement(shares) {
  const each = Object.entries(shares).map(([name, replicas]) => (replicas ? `${name}:\u00a0${replicas}` : name));
  return each.length > 6
    ? h("details", {}, h("summary", {}, ui.count(each.length, "cluster")), each.join(", "))
    : each.join(", ") || "Nowhere";
}

/** @param {Schemas["DrillOutcome"]} workload */
function row({ template, outcome, before, after, missing, reason }) {
  /** @type {Record<Schemas["Fate"], [ui.Tone, string]>} */
  const fates = {
    lost: ["bad", "No copy left"],
    short: ["bad", `${missing} short`],
    moves: ["good", "Moves"],
    reduced: ["warn", "Fewer copies"],
  };
  return [template, ui.badge(...fates[outcome]), placement(before), placement(after), ui.sentence(reason)];
}

/** @param {Schemas["Drill"]} drill */
function result({ survived, clusters, workloads }) {
  const failing = workloads.filter(({ outcome }) => outcome === "lost" || outcome === "short").length;
  const offset = Number(current().params.offset) || 0;
  const items = workloads.slice(offset, offset + PAGE);
  const lost = clusters.length > 4 ? ui.count(clusters.length, "cluster") : clusters.join(", ");
  return [
    h(
      "p.note",
      {},
      h(
        "strong",
        {},
        survived
          ? ui.badge("good", `Every workload survives the loss of ${lost}.`)
          : ui.badge("bad", `${ui.count(failing, "workload")} would not survive the loss of ${lost}.`),
      ),
    ),
    workloads.length
      ? ui.table(["Workload", "Outcome", "Now", "Afterwards", "Why"], items.map(row))
      : ui.empty("No workload runs there."),
    ui.pager({ items, total: workloads.length, next: offset + PAGE < workloads.length ? offset + PAGE : null }, PAGE),
  ];
}

export function drillPage() {
  const { fail } = current().params;
  const losses = [...(use("Fleet", "fleet").data?.losses ?? [])];
  losses.sort((a, b) => Number(a.startsWith("cluster=")) - Number(b.startsWith("cluster=")));
  /** @param {string} loss */
  const words = (loss) => ui.sentence(loss.replace("=", " "));
  const offers = losses.slice(0, 8).map((loss) => [h("a.chip", { href: here({ fail: loss }) }, words(loss)), " "]);
  return [
    h("header.title", {}, h("h1", {}, "What if"), h("span.muted", {}, "The plan after a loss. Nothing is changed.")),
    ui.card(
      "Drill",
      [
        ui.choice("What is lost", "fail", [["", "Choose what is lost"], ...losses.map((loss) => [loss, words(loss)])]),
        fail && h("button", { "data-again": true }, "Run again"),
      ],
      fail
        ? ui.when(use("Drill", "drill", { fail }, false), result)
        : ui.empty([h("span.offer", {}, "Choose a cluster, zone or region to lose."), offers]),
    ),
  ];
}
