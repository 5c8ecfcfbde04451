import { h } from "../dom.js";
import * as ui from "../parts.js";
import { current, here } from "../route.js";
import { use } from "../store.js";

const PAGE = 50;
const EXAMPLES = [
  "kind:Pod image:nginx cluster:eu-*",
  "kind:Pod -status:Running,Succeeded",
  "kind:Event Warning",
  "label:app=web",
];

/** @param {Schemas["Found"]} found */
const exactly = ({ cluster, kind, namespace, name }) =>
  `cluster:${cluster} kind:${kind} ${namespace && `ns:${namespace} `}name:"${name}"`;

/** @param {Schemas["Found"]} found */
const row = (found) => [
  h("a", { href: here({ open: exactly(found) }) }, found.name),
  found.kind,
  found.namespace,
  [ui.clusterLink(found.cluster), found.stale && [" ", ui.badge("warn", "Stale")]],
  found.status,
  found.message || found.images.join(", "),
  found.created && ui.ago(found.created),
];

/** @param {string} q */
const opened = (q) =>
  ui.card(
    "As cached",
    h("a", { href: here({ open: null }) }, "Close"),
    ui.when(use("Findings", "search", { q, objects: "true", limit: 1 }), ({ items: [found] }) =>
      found ? h("pre", { tabindex: 0 }, JSON.stringify(found.object, null, 2)) : ui.empty("It is gone."),
    ),
  );

/** @param {Schemas["Findings"]} findings */
function results(findings) {
  const { kinds, warnings, items, total } = findings;
  if (!kinds.length)
    return ui.empty("Nothing is cached. Add a ResourceRegistry to the repository, to choose the kinds and clusters.");
  return [
    warnings.length > 0 &&
      h(
        "ul.problems",
        {},
        warnings.map((warning) => h("li", {}, ui.badge("warn", "Warning"), h("div", {}, warning))),
      ),
    total
      ? ui.table(["Name", "Kind", "Namespace", "Cluster", "Status", "Detail", "Created"], items.map(row))
      : ui.empty(`Nothing matches among the cached kinds: ${kinds.join(", ")}.`),
    ui.pager(findings, PAGE),
  ];
}

export function searchPage() {
  const { q, offset, open } = current().params;
  const examples = EXAMPLES.map((example, index) => [
    index > 0 && " · ",
    h("a", { href: here({ q: example, offset: null }) }, h("code", {}, example)),
  ]);
  return [
    h("header.title", {}, h("h1", {}, "Search"), h("p.muted", {}, "Try ", examples)),
    open && opened(open),
    h(
      "div.finder",
      { "data-key": "finder" },
      ui.search("Words, or kind: name: ns: cluster: image: label: node: status:"),
    ),
    ui.card("Results", null, ui.when(use("Findings", "search", { q, offset, limit: PAGE }), results)),
  ];
}
