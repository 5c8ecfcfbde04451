import { h } from "../dom.js";
import * as ui from "../parts.js";
import { use } from "../store.js";

/** @param {Schemas["ClusterView"]} cluster */
const row = ({ name, chosen, filter, replicas, capacity, reason }) => [
  ui.clusterLink(name),
  chosen ? ui.badge("good", "Chosen") : ui.badge(filter ? "bad" : "wait", filter ? "Ruled out" : "Not chosen"),
  replicas ?? "–",
  capacity ?? "–",
  ui.sentence(reason),
];

/** @param {string} id */
export const explanation = (id) =>
  ui.when(use("Explanation", `bindings/${id}/explanation`), ({ policies, attempts, strategy, notes }) => [
    h("h3", {}, "Policy"),
    policies.length
      ? ui.table(
          ["Policy", "Result", "Why"],
          policies.map((one) => [
            [one.policy, " ", ui.place(one)],
            ui.badge(one.won ? "good" : "wait", one.won ? "Won" : "Lost"),
            ui.sentence(one.reason),
          ]),
        )
      : h("p.muted", {}, "None selects it."),
    attempts.map(({ affinity, outcome, clusters }) => [
      h("h3", {}, strategy ?? "Scheduling", affinity && `, affinity ${affinity}`),
      h("p.muted", {}, `${ui.sentence(outcome)}.`),
      ui.table(
        ["Cluster", "Verdict", "Replicas", "Room for more", "Why"],
        [...clusters].sort((a, b) => Number(b.chosen) - Number(a.chosen)).map(row),
      ),
    ]),
    notes.length > 0 && [h("h3", {}, "Notes"), notes.map((note) => h("p", {}, note))],
  ]);
