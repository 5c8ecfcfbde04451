import { h } from "../dom.js";
import * as ui from "../parts.js";
import { current, encoded, here } from "../route.js";
import { use } from "../store.js";
import { eventsTab, logsTab, manifestTab, treeTab } from "./copy.js";
import { explanation } from "./explanation.js";

const PAGE = 30;
const TABS = { tree: "Pods", why: "Why here", manifest: "Manifest", events: "Events", logs: "Logs" };
/** A part of the bar that is narrower than this, in percent, has no room for its words. */
const LABELLED_SHARE = 12;

/**
 * One bar for all replicas, with a part for each cluster that is filled as far as they are ready.
 * @param {Schemas["Binding"]} binding
 */
function division({ clusters, replicas }) {
  const shares = Object.entries(clusters).filter(([, share]) => share.assigned > 0);
  const total = shares.reduce((sum, [, share]) => sum + share.assigned, 0);
  if (!total) return null;
  let start = 0;
  const parts = shares.map(([name, { assigned, ready, replicas: counted }]) => {
    const [x, width] = [start, (assigned / total) * 100];
    start += width;
    const inner = Math.max(width * 0.6, width - 0.5);
    const filled = counted ? Math.min(1, ready / assigned) : 1;
    const words = `${name}: ${counted ? `${ready} of ${assigned} ready` : assigned}`;
    return {
      name,
      assigned,
      words,
      width,
      shapes: [
        h("rect.track", { x: `${x}%`, width: `${inner}%`, height: "100%", rx: 4 }, h("title", {}, words)),
        h("rect.fill", { x: `${x}%`, width: `${inner * filled}%`, height: "100%", rx: 4 }, h("title", {}, words)),
      ],
    };
  });
  const how =
    shares.length > 1 && total !== replicas
      ? `${ui.count(replicas, "replica")} on each of`
      : `${ui.count(total, "replica")} ${shares.length > 1 ? "divided over" : "on"}`;
  const labels = parts.map(({ name, assigned, width }) => {
    const label = h("span", {}, width >= LABELLED_SHARE && [h("strong", {}, assigned), ` ${name}`]);
    label.setAttribute("data-key", `${name} ${width}`);
    if (label instanceof HTMLElement) label.style.width = `${width}%`;
    return label;
  });
  return h(
    "figure.division",
    {},
    h("figcaption.muted", {}, `${how} ${ui.count(shares.length, "cluster")}. The filled part is ready.`),
    h(
      "svg",
      { role: "img", "aria-label": parts.map(({ words }) => words).join(", ") },
      parts.map(({ shapes }) => shapes),
    ),
    h("div.labels", { "aria-hidden": "true" }, labels),
  );
}

/** @param {Schemas["Binding"]} binding */
function detail(binding) {
  const { params } = current();
  const order = Object.keys(ui.STATES);
  const copies = Object.entries(binding.clusters).sort(
    ([, a], [, b]) => order.indexOf(a.state) - order.indexOf(b.state),
  );
  const cluster = (copies.find(([name]) => name === params.cluster) ?? copies[0])?.[0];
  const tab = !cluster ? "why" : Object.hasOwn(TABS, params.tab) ? params.tab : binding.replicas ? "tree" : "manifest";
  const problems =
    use("FindingPage", "problems", { app: binding.app, limit: 1000 }).data?.items.filter(
      (finding) => finding.binding === binding.id,
    ) ?? [];
  const path = `bindings/${binding.id}/clusters/${cluster}`;
  /** @type {Record<string, () => Child>} */
  const views = {
    tree: () => treeTab(binding, copies, cluster, path),
    why: () => explanation(binding.id),
    manifest: () => manifestTab(binding, cluster, path),
    events: () => eventsTab(path),
    logs: () => logsTab(path),
  };
  const tabs = Object.entries(TABS).filter(([key]) => cluster || key === "why");
  const options = copies.map(([name, share]) => [name, `${name} (${ui.STATES[share.state][1].toLowerCase()})`]);
  // Only the objects that a release renders are placed, so the release itself has nothing for the tabs.
  const isRelease = binding.resource.kind === "HelmRelease" && binding.resource.apiVersion.startsWith("flotilla.dev/");
  const title = ui.titleOf(binding.resource);
  const badges = [ui.place(binding), ui.stateBadge(binding.state)];
  const problemList = problems.length > 0 && ui.problemList(problems.slice(0, 5), false);
  if (isRelease) return ui.card(title, badges, problemList || ui.empty("Its chart has rendered no objects."));
  return ui.card(
    title,
    badges,
    problemList,
    division(binding),
    h(
      "div.tabs",
      { "data-key": "tabs" },
      h(
        "nav",
        { "aria-label": "Views" },
        tabs.map(([key, words]) =>
          h("a", { href: here({ template: binding.id, tab: key }), "aria-current": key === tab && "page" }, words),
        ),
      ),
      tab !== "why" && tab !== "tree" && ui.choice("Cluster", "cluster", options, cluster),
    ),
    h("div.view", { "data-key": tab }, views[tab]()),
  );
}

/** @param {string} id */
export function appPage(id) {
  const { template, cluster, q, offset } = current().params;
  const { name, kind } = ui.appName(id);
  const app = use("App", `apps/${encoded(id)}`);
  const all = use("BindingPage", "bindings", { app: id, q, offset, limit: PAGE });
  const order = Object.keys(ui.STATES);
  const there = all.data?.items.filter((binding) => Object.hasOwn(binding.clusters, cluster)) ?? [];
  there.sort((a, b) => order.indexOf(a.clusters[cluster].state) - order.indexOf(b.clusters[cluster].state));
  const chosen = template ?? (there[0] ?? all.data?.items[0])?.id;
  // The list is ordered by state, so an update would otherwise swap the template that is being read.
  if (chosen && !template) history.replaceState(null, "", here({ template: chosen }));
  /** @param {Schemas["Binding"]} binding */
  const entry = ({ id, state, resource }) =>
    h(
      "a.cell",
      {
        href: here({ template: id, pod: null, container: null }),
        "aria-current": id === chosen && "true",
        title: ui.STATES[state][1],
      },
      ui.sign(ui.STATES[state][0]),
      h("span", {}, resource.name, h("small", {}, resource.kind, state !== "Healthy" && ` · ${ui.STATES[state][1]}`)),
    );
  return [
    h("header.title", {}, h("h1", {}, name), h("span.muted", {}, kind), app.data && ui.stateBadge(app.data.state)),
    ui.when(app, ({ templates }) =>
      h(
        "div.split",
        {},
        ui.card(
          "Templates",
          templates > 10 && ui.search("Search"),
          ui.when(all, (page) => [
            h("nav.list", { "aria-label": "Templates" }, page.items.map(entry)),
            !page.total && ui.empty("No template matches."),
            ui.pager(page, PAGE),
          ]),
        ),
        chosen && h("div", {}, ui.when(use("BindingDetail", `bindings/${encodeURIComponent(chosen)}`), detail)),
      ),
    ),
  ];
}
