// The views of one template on one cluster. Each asks that member.

import { h } from "../dom.js";
import * as ui from "../parts.js";
import { current, here } from "../route.js";
import { use } from "../store.js";

/** @typedef {Schemas["TreeNode"]} TreeNode */

const GONE = "It does not exist on this cluster.";

/**
 * @param {TreeNode} node
 * @returns {Element}
 */
function branch({ kind, name, ready, summary, created, children }) {
  const log = kind === "Pod" && h("a", { href: here({ tab: "logs", pod: name, container: null }) }, "Log");
  const line = [
    ui.sign(ready === false ? "warn" : "good"),
    h("span.muted", {}, kind),
    h("span", {}, name),
    h("span.muted", {}, summary && `${summary}, `, ui.ago(created)),
    log,
  ];
  return h("li", {}, h("div.line", {}, line), children.length > 0 && h("ul", {}, children.map(branch)));
}

/** @param {Schemas["ClusterEvent"][]} events */
const eventTable = (events) =>
  ui.table(
    ["Reason", "Object", "Message", "When"],
    events.map(({ warning, reason, object, message, count, at }) => [
      ui.badge(warning ? "warn" : "good", reason),
      object,
      `${message}${count > 1 ? ` (${count} times)` : ""}`,
      ui.ago(at),
    ]),
  );

/**
 * @param {Schemas["Binding"]} binding
 * @param {[string, Schemas["Share"]][]} copies
 * @param {string} chosen
 * @param {string} path
 */
export function treeTab(binding, copies, chosen, path) {
  /** @param {Schemas["Tree"]} tree */
  const owned = ({ root, events }) => {
    const warnings = events.filter((event) => event.warning).slice(0, 3);
    const nothing = h("li", {}, h("div.line.muted", {}, root ? "It owns no pods." : GONE));
    return [
      h("ul", {}, root?.kind === "Pod" ? branch(root) : root?.children.length ? root.children.map(branch) : nothing),
      warnings.length > 0 && root?.ready === false && eventTable(warnings),
    ];
  };
  /** @param {[string, Schemas["Share"]]} copy */
  const cluster = ([name, share]) => {
    const facts = [ui.STATES[share.state][1], ui.readiness(share) && `${ui.readiness(share)} ready`, share.message]
      .filter(Boolean)
      .join(", ");
    const head = h(
      "a",
      { href: here({ template: binding.id, cluster: name }), "aria-expanded": String(name === chosen) },
      name === chosen ? "▾ " : "▸ ",
      name,
    );
    return h(
      "li",
      { "data-key": name },
      h("div.line", {}, ui.sign(ui.STATES[share.state][0]), head, h("span.muted", {}, facts)),
      name === chosen && ui.when(use("Tree", `${path}/tree`), owned),
    );
  };
  return h(
    "ul.tree",
    {},
    h("li", {}, h("div.line", {}, h("strong", {}, ui.titleOf(binding.resource))), h("ul", {}, copies.map(cluster))),
  );
}

/**
 * @param {Schemas["Binding"]} binding
 * @param {string} cluster
 * @param {string} path
 */
export function manifestTab(binding, cluster, path) {
  const explanation = use("Explanation", `bindings/${binding.id}/explanation`);
  /** @param {Schemas["Explanation"]} explained */
  const overrides = (explained) => {
    const rules = Object.entries(explained.overrides ?? {}).find(([name]) => name === cluster)?.[1];
    if (!rules) return h("p.muted", {}, "None changes this object here.");
    return ui.table(
      ["Field", "Value", "Policy"],
      rules.map((rule) => [
        h("code", {}, rule.field),
        h("code", {}, JSON.stringify(rule.value)),
        [rule.policy, " ", ui.place(rule)],
      ]),
    );
  };
  /** @param {string} line */
  const marked = (line) => h({ "+": "ins", "-": "del" }[line[0]] ?? "span", {}, `${line}\n`);
  const isApplied = binding.clusters[cluster].sync === "Synced";
  return ui.when(use("Manifest", path), ({ manifest, exists, difference, trouble }) => [
    h("h3", {}, "Difference from the live object"),
    trouble
      ? h("p.muted", {}, `${ui.sentence(trouble)}.`)
      : difference.length
        ? [
            h(
              "p.muted",
              {},
              "− is live, and + is Git's.",
              isApplied &&
                " It is applied, so these are the server's own rewrites, or fields that are left to the member.",
            ),
            h("pre", { tabindex: 0 }, difference.map(marked)),
          ]
        : h(
            "p",
            {},
            !exists
              ? ui.badge("none", GONE)
              : manifest
                ? ui.badge("good", "None, in the fields that Git states.")
                : "There is no manifest to compare it with.",
          ),
    h("h3", {}, "Overrides"),
    ui.when(explanation, overrides),
    h("h3", {}, "Final manifest"),
    manifest
      ? h("pre", { tabindex: 0 }, manifest)
      : h("p.muted", {}, "It has none just now, so the live object is left as it is."),
  ]);
}

/** @param {string} path */
export const eventsTab = (path) =>
  ui.when(use("Tree", `${path}/tree`), ({ root, events }) =>
    events.length ? eventTable(events) : ui.empty(root ? "It has no recent events." : GONE),
  );

/**
 * @param {TreeNode} node
 * @returns {TreeNode[]}
 */
const podsOf = (node) => (node.kind === "Pod" ? [node] : node.children.flatMap(podsOf));

/** @param {string} path */
export function logsTab(path) {
  if (!ui.isOperator()) return ui.empty("Logs can hold anything, so they need the operator role.");
  return ui.when(use("Tree", `${path}/tree`), ({ root }) => {
    const { params } = current();
    const pods = root ? podsOf(root) : [];
    const pod = pods.find(({ name }) => name === params.pod) ?? pods[0];
    if (!pod) return ui.empty("It has no pods on this cluster.");
    const container = pod.containers.find((name) => name === params.container) ?? pod.containers[0];
    return [
      h(
        "div.tools",
        {},
        ui.choice(
          "Pod",
          "pod",
          pods.map(({ name, ready }) => [name, ready ? name : `${name} (not ready)`]),
          pod.name,
        ),
        ui.choice(
          "Container",
          "container",
          pod.containers.map((name) => [name, name]),
          container,
        ),
        ui.choice("Run", "previous", [
          ["", "This run"],
          ["true", "Before the last restart"],
        ]),
        h("button", { "data-again": true }, "Reload"),
      ),
      ui.when(
        use("Log", `${path}/pods/${encodeURIComponent(pod.name)}/log`, { container, previous: params.previous }, false),
        ({ text }) => (text ? h("pre.log", { tabindex: 0 }, text) : ui.empty("The log is empty.")),
      ),
    ];
  });
}
