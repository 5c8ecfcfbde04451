import { h } from "../dom.js";
import * as ui from "../parts.js";
import { current, link } from "../route.js";
import { use } from "../store.js";

const PAGE = 50;

/**
 * @param {Schemas["Cluster"]} cluster
 * @param {string} resource
 */
function usage({ capacity }, resource) {
  const [used, all] = capacity[resource] ?? [0, 0];
  if (!all) return "–";
  const [scale, unit] = resource === "memory" ? [2 ** 30, " GiB"] : [1, ""];
  const [first, second] = [used, all].map((amount) =>
    (amount / scale).toLocaleString("en", { maximumFractionDigits: 1 }),
  );
  const bar = h(
    "svg",
    { "aria-hidden": "true" },
    h("rect.track", { width: "100%", height: "100%", rx: 3 }),
    h("rect.fill", { width: `${Math.min(100, (used / all) * 100)}%`, height: "100%", rx: 3 }),
  );
  return h("span.usage", {}, bar, `${first} of ${second}${unit}`);
}

/** @param {Schemas["Cluster"]} cluster */
const nodes = ({ nodes }) => (nodes ? `${nodes[0]}/${nodes[1]}` : "–");

export function clustersPage() {
  const { q, offset } = current().params;
  /** @param {Schemas["Cluster"]} cluster */
  const row = (cluster) => [
    ui.clusterLink(cluster.name),
    ui.clusterBadge(cluster),
    cluster.region,
    cluster.version,
    nodes(cluster),
    usage(cluster, "cpu"),
    usage(cluster, "memory"),
    cluster.total
      ? ui.badge(
          ui.STATES[cluster.total.state][0],
          `${cluster.copies}, ${cluster.total.state === "Healthy" ? "all healthy" : `some ${ui.STATES[cluster.total.state][1].toLowerCase()}`}`,
        )
      : "None",
  ];
  const titles = ["Cluster", "State", "Region", "Version", "Nodes", "CPU requested", "Memory requested", "Objects"];
  return [
    h("header.title", {}, h("h1", {}, "Clusters")),
    ui.card(
      "Members",
      ui.search("Name, region or label"),
      ui.when(use("ClusterPage", "clusters", { q, offset, limit: PAGE }), (page) =>
        page.total ? [ui.table(titles, page.items.map(row)), ui.pager(page, PAGE)] : ui.empty("No cluster matches."),
      ),
    ),
  ];
}

/** @param {Schemas["Cluster"]} cluster */
function facts(cluster) {
  /** @param {string[]} all */
  const chips = (all) => (all.length ? all.map((one) => [h("code", {}, one), " "]) : "None");
  const rows = {
    Readiness: [
      ui.clusterBadge(cluster),
      cluster.since && h("span.muted", {}, " · changed ", ui.ago(cluster.since)),
      " ",
      cluster.paused,
    ],
    Kubernetes: cluster.version || "–",
    Place: [cluster.provider, cluster.region, ...cluster.zones].filter(Boolean).join(" · ") || "–",
    "Ready nodes": nodes(cluster),
    "CPU requested": usage(cluster, "cpu"),
    "Memory requested": usage(cluster, "memory"),
    Labels: chips(Object.entries(cluster.labels).map((pair) => pair.join("="))),
    Taints: chips(cluster.taints),
  };
  const drill = h("a", { href: link("what-if", { fail: `cluster=${cluster.name}` }) }, "What if it were lost?");
  return ui.card(
    "Overview",
    drill,
    h(
      "dl",
      {},
      Object.entries(rows).map(([term, value]) => h("div", {}, h("dt", {}, term), h("dd", {}, value))),
    ),
  );
}

/** @param {string} cluster */
export function clusterPage(cluster) {
  const { q, offset } = current().params;
  const problems = use("FindingPage", "problems", { cluster, limit: 5 }).data?.items ?? [];
  /** @param {Schemas["Binding"]} binding */
  const row = ({ id, app, resource, clusters }) => [
    h("a", { href: link(`apps/${app}`, { template: id, cluster }) }, ui.titleOf(resource)),
    ui.appName(app).name,
    ui.stateBadge(clusters[cluster].state),
    ui.readiness(clusters[cluster]),
    ui.sentence(clusters[cluster].message),
  ];
  return [
    h("header.title", {}, h("h1", {}, cluster), h("span.muted", {}, "Cluster")),
    ui.when(use("Cluster", `clusters/${encodeURIComponent(cluster)}`), (found) => [
      problems.length > 0 && ui.card("Problems", null, ui.problemList(problems)),
      facts(found),
      ui.card(
        "What runs here",
        ui.search("Search objects"),
        ui.when(use("BindingPage", "bindings", { cluster, q, offset, limit: PAGE }), (page) =>
          page.total
            ? [ui.table(["Object", "App", "State", "Ready", "Note"], page.items.map(row)), ui.pager(page, PAGE)]
            : ui.empty(q ? "No object matches." : "Nothing is placed here."),
        ),
      ),
    ]),
  ];
}
