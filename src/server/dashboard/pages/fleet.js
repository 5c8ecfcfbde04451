import { h } from "../dom.js";
import * as ui from "../parts.js";
import { current, here, link } from "../route.js";
import { use } from "../store.js";

const PAGE = 50;
/** With more clusters than this, a cell shows only its sign. */
const ROOMY_COLUMNS = 8;
const PROBLEMS_SHOWN = 5;

/** @type {Record<string, [ui.Tone, string]>} */
const VERDICTS = {
  "Synced and healthy": ["good", "The fleet matches Git"],
  "Synced, not healthy": ["warn", "The fleet matches Git, but is not healthy"],
  "Needs attention": ["bad", "The fleet needs attention"],
  "Rolling out": ["busy", "A change is rolling out"],
  Syncing: ["busy", "Syncing with Git"],
  "Observing only": ["busy", "Observing only: nothing is written to members"],
  Starting: ["busy", "Starting"],
  PAUSED: ["wait", "Writes are paused"],
};

/** @param {Schemas["Fleet"]} fleet */
function verdict(fleet) {
  const [tone, words] = VERDICTS[fleet.state] ?? ["none", fleet.state];
  const { commit } = fleet;
  const apps = Object.values(fleet.apps).reduce((sum, some) => sum + some, 0);
  /** @type {[string, string, string][]} */
  const figures = [
    [`${fleet.apps.Healthy ?? 0}/${apps}`, "apps healthy", link("")],
    [`${fleet.readyClusters}/${fleet.clusters}`, "clusters ready", link("clusters")],
    [`${fleet.openRollouts}`, fleet.openRollouts === 1 ? "open rollout" : "open rollouts", link("rollouts")],
    [`${fleet.heldPrunes}`, fleet.heldPrunes === 1 ? "held deletion" : "held deletions", link("rollouts")],
  ];
  return h(
    `section.card.verdict.${tone}`,
    {},
    ui.sign(tone),
    h(
      "div.words",
      {},
      h("h1", {}, words),
      h(
        "p",
        {},
        commit
          ? [ui.commitId(commit.id), " ", commit.subject]
          : fleet.revision
            ? "A folder, as it is on disk"
            : "No revision is in force yet",
      ),
      h(
        "p.muted",
        {},
        commit && [`${commit.author} on ${commit.branch}, `, ui.ago(commit.time), ". "],
        fleet.fetchedAt && ["Fetched ", ui.ago(fleet.fetchedAt), "."],
      ),
    ),
    h(
      "div.figures",
      {},
      figures.map(([figure, noun, href]) => h("a", { href }, h("strong", {}, figure), noun)),
    ),
    ui.action("Sync now", "sync", {}),
  );
}

function problems() {
  const isOpen = Boolean(current().params.problems);
  const answer = use("FindingPage", "problems", { limit: isOpen ? 1000 : PROBLEMS_SHOWN });
  if (answer.error)
    return ui.card(
      "Problems",
      null,
      ui.when(answer, () => null),
    );
  const { items, total } = answer.data ?? { items: [], total: 0 };
  const toggle = h(
    "a",
    { href: here({ problems: isOpen ? null : "all" }) },
    isOpen ? "Show fewer" : `Show all ${total.toLocaleString("en")}`,
  );
  return total > 0 && ui.card("Problems", total > PROBLEMS_SHOWN && toggle, ui.problemList(items));
}

/**
 * @param {Schemas["App"]} app
 * @param {string} cluster
 * @param {boolean} isDense
 */
function cell(app, cluster, isDense) {
  const found = Object.hasOwn(app.clusters, cluster) && app.clusters[cluster];
  if (!found) return h("td.absent", { "aria-label": "Not placed" }, "·");
  const [tone, words] = ui.STATES[found.state];
  const ready = ui.readiness(found);
  const label = `${ui.appName(app.id).name} on ${cluster}: ${found.sync}, ${found.health}${ready && `, ${ready} ready`}`;
  // The keyboard reaches each cluster through the app's own page, and is spared thousands of stops here.
  const attributes = { href: link(`apps/${app.id}`, { cluster }), title: label, "aria-label": label, tabindex: -1 };
  const detail = h(
    "span",
    {},
    words,
    h(
      "small",
      {},
      found.state === "Healthy" || found.state === "Unhealthy" ? found.sync : found.health,
      ready && ` · ${ready}`,
    ),
  );
  return h("td", {}, h("a.cell", attributes, ui.sign(tone), !isDense && detail));
}

/**
 * @param {Schemas["AppPage"]} apps
 * @param {Schemas["Cluster"][]} clusters
 */
function matrix(apps, clusters) {
  const isDense = clusters.length > ROOMY_COLUMNS;
  /** @param {Schemas["Cluster"]} cluster */
  const column = ({ name, region, ready }) =>
    h(
      "th",
      { scope: "col" },
      h(
        "a",
        { href: link(`clusters/${name}`), tabindex: -1 },
        name,
        ready === false && (isDense ? " ✕" : " (not ready)"),
      ),
      !isDense && h("small", {}, region),
    );
  /** @param {Schemas["App"]} app */
  const row = (app) => {
    const { name, kind } = ui.appName(app.id);
    const head = h(
      "a.cell",
      { href: link(`apps/${app.id}`), title: ui.STATES[app.state][1] },
      ui.sign(ui.STATES[app.state][0]),
      h("span", {}, name, h("small", {}, `${kind} · ${ui.count(app.templates, "template")}`)),
    );
    return h(
      "tr",
      {},
      h("th", { scope: "row" }, head),
      clusters.map((cluster) => cell(app, cluster.name, isDense)),
    );
  };
  const legend = Object.values(ui.STATES).filter(([, words]) => words !== "Not deployed");
  return [
    h(
      "div.scroll",
      { tabindex: 0 },
      h(
        `table.matrix${isDense ? ".dense" : ""}`,
        {},
        h("thead", {}, h("tr", {}, h("th", { scope: "col" }, "App"), clusters.map(column))),
        h("tbody", {}, apps.items.map(row)),
      ),
    ),
    isDense &&
      h(
        "p.legend",
        {},
        legend.map((state) => ui.badge(...state)),
      ),
    ui.pager(apps, PAGE),
  ];
}

export function fleetPage() {
  const { q, state, offset, clusters } = current().params;
  const columns = use("ClusterPage", "clusters", { q: clusters, limit: 1000 });
  const nothing =
    q || state
      ? "No app matches."
      : "No app is deployed yet. Commit a manifest, and a PropagationPolicy that selects it.";
  return [
    ui.when(use("Fleet", "fleet"), verdict),
    problems(),
    ui.card(
      "Apps",
      [ui.search("Search apps"), ui.search("Filter clusters", "clusters"), ui.stateChoice()],
      ui.when(use("AppPage", "apps", { q, state, offset, limit: PAGE }), (apps) =>
        apps.total ? ui.when(columns, ({ items }) => matrix(apps, items)) : ui.empty(nothing),
      ),
    ),
  ];
}
