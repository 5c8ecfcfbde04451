// The pieces that pages share.

import { h } from "./dom.js";
import { current, here, link } from "./route.js";
import { use } from "./store.js";

/** @import { Answer } from "./store.js" */
/** @typedef {"good" | "bad" | "warn" | "busy" | "wait" | "none"} Tone */

/** Each tone has a sign of its own, so that nothing is told by colour alone. */
const SIGNS = { good: "✓", bad: "✕", warn: "!", busy: "↻", wait: "‖", none: "?" };

/** @type {Record<Schemas["State"], [Tone, string]>} */
export const STATES = {
  Failed: ["bad", "Failed"],
  Unhealthy: ["warn", "Not healthy"],
  Unknown: ["none", "Unknown"],
  Waiting: ["wait", "Waiting"],
  Syncing: ["busy", "Syncing"],
  Undeployed: ["none", "Not deployed"],
  Healthy: ["good", "Healthy"],
};

/** @param {Tone} tone */
export const sign = (tone) => h(`span.sign.${tone}`, { "aria-hidden": "true" }, SIGNS[tone]);

/**
 * @param {Tone} tone
 * @param {Child} words
 */
export const badge = (tone, words) => h("span.badge", {}, sign(tone), words);

/** @param {Schemas["State"]} state */
export const stateBadge = (state) => badge(...STATES[state]);

/**
 * @param {number} amount
 * @param {string} noun
 */
export const count = (amount, noun) => `${amount.toLocaleString("en")} ${noun}${amount === 1 ? "" : "s"}`;

/** @param {string} text */
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @param {string} commit */
export const commitId = (commit) => h("code", { title: commit }, commit.replace("folder-", "").slice(0, 7));

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 10) return `${seconds.toFixed(1)}\u00a0s`;
  if (seconds < 120) return `${Math.round(seconds)}\u00a0s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)}\u00a0min`;
  return seconds < 172_800 ? `${Math.round(seconds / 3600)}\u00a0h` : `${Math.round(seconds / 86_400)}\u00a0days`;
}

/** @param {string} time */
export function ago(time) {
  const seconds = (Date.now() - Date.parse(time)) / 1000;
  return h(
    "time",
    { datetime: time, title: new Date(time).toLocaleString() },
    seconds < 10 ? "just now" : `${duration(seconds)} ago`,
  );
}

/** @param {{file: string, line: number}} at */
export const place = ({ file, line }) => file && h("code.place", {}, line ? `${file}:${line}` : file);

/** @param {Child} words */
export const empty = (words) => h("p.empty", {}, words);

/**
 * @template T
 * @param {Answer<T>} answer
 * @param {(data: T) => Child} draw
 * @returns {Child}
 */
export function when({ data, error }, draw) {
  if (error)
    return h(
      "p.empty",
      { role: "alert" },
      badge("bad", `${sentence(error)}.`),
      " ",
      h("button", { "data-again": true }, "Try again"),
    );
  return data === undefined ? h("p.empty.loading", { "aria-busy": "true" }, "Loading…") : draw(data);
}

/**
 * @param {string} title
 * @param {Child} tools
 * @param {Child[]} body
 */
export const card = (title, tools, ...body) =>
  h("section.card", { "data-key": title }, h("header", {}, h("h2", {}, title), h("div.tools", {}, tools)), body);

/**
 * @param {string[]} titles
 * @param {Child[][]} rows
 */
export const table = (titles, rows) =>
  h(
    "div.scroll",
    { tabindex: 0 },
    h(
      "table.rows",
      {},
      h(
        "thead",
        {},
        h(
          "tr",
          {},
          titles.map((title) => h("th", { scope: "col" }, title)),
        ),
      ),
      h(
        "tbody",
        {},
        rows.map((row) =>
          h(
            "tr",
            {},
            row.map((cell, index) => h("td", { "data-label": titles[index] }, h("div", {}, cell))),
          ),
        ),
      ),
    ),
  );

/**
 * @param {string} label
 * @param {string} param
 */
export const search = (label, param = "q") =>
  h("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    "data-param": param,
    value: current().params[param] ?? "",
  });

/**
 * @param {string} label
 * @param {string} param
 * @param {string[][]} options Each a value and its words.
 * @param {string} chosen
 */
export const choice = (label, param, options, chosen = current().params[param]) =>
  h(
    "select",
    { "aria-label": label, "data-param": param },
    options.map(([value, words]) => h("option", { value, selected: value === chosen }, words)),
  );

export const stateChoice = () =>
  choice("State", "state", [["", "Any state"], ...Object.entries(STATES).map(([state, [, words]]) => [state, words])]);

/**
 * @param {{items: unknown[], total: number, next: number | null}} page
 * @param {number} size
 */
export function pager({ items, total, next }, size) {
  const offset = Number(current().params.offset) || 0;
  return (
    total > items.length &&
    h(
      "nav.pager",
      { "aria-label": "Pages" },
      offset > 0 && h("a", { href: here({ offset: Math.max(0, offset - size) }) }, "← Previous"),
      h(
        "span.muted",
        {},
        `${Math.min(total, offset + 1)}–${Math.min(total, offset + size)} of ${total.toLocaleString("en")}`,
      ),
      next !== null && h("a", { href: here({ offset: next }) }, "Next →"),
    )
  );
}

export const isOperator = () => use("Access", "session", {}, false).data?.caller?.role === "operator";

/**
 * @param {string} words
 * @param {string} route
 * @param {unknown} body
 * @param {{question?: string, primary?: boolean}} options
 */
export const action = (words, route, body, { question, primary } = {}) =>
  h(
    primary ? "button.primary" : "button",
    {
      // Or the focus could pass from one button to another that takes its place.
      "data-key": `${route} ${words}`,
      "data-post": `/api/v1/${route}`,
      "data-body": JSON.stringify(body),
      "data-question": question,
      disabled: !isOperator(),
      title: !isOperator() && "This needs the operator role",
    },
    words,
  );

/** @param {string} id */
export function appName(id) {
  const [kind, ...rest] = id.split("/");
  return {
    name: rest.join("/") || "(top folder)",
    kind: { release: "Helm", kustomization: "Kustomize" }[kind] ?? "Folder",
  };
}

/** @param {Schemas["ResourceRef"]} resource */
export const titleOf = ({ kind, namespace, name }) => `${kind} ${namespace ? `${namespace}/` : ""}${name}`;

/** @param {string} name */
export const clusterLink = (name) => h("a", { href: link(`clusters/${name}`) }, name);

/** @param {Schemas["Cell"]} cell */
export const readiness = ({ ready, replicas }) => (replicas || ready ? `${ready}/${replicas}` : "");

/** @param {Schemas["Cluster"]} cluster */
export function clusterBadge({ ready, paused }) {
  if (paused !== null) return badge("wait", "Paused");
  return ready === null ? badge("none", "Unknown") : badge(ready ? "good" : "bad", ready ? "Ready" : "Not ready");
}

/** @param {Schemas["Finding"]} finding */
function causeOf({ app, binding, clusters: [cluster], code, rollout }) {
  if (rollout || code === "HeldPrune") return link("rollouts");
  if (app) return link(`apps/${app}`, { template: binding, cluster });
  return cluster && link(`clusters/${cluster}`);
}

/** @param {string} text */
const withCode = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));

/** @param {Schemas["Finding"][]} findings */
export const problemList = (findings, hasLinks = true) =>
  h(
    "ul.problems",
    {},
    findings.map((finding) => {
      const href = hasLinks && causeOf(finding);
      return h(
        "li",
        {},
        badge(finding.severity === "error" ? "bad" : "warn", sentence(finding.severity)),
        h(
          "div",
          {},
          href ? h("a", { href }, finding.cause) : finding.cause,
          h("p.muted", {}, hasLinks && place(finding), " ", withCode(sentence(finding.hint))),
        ),
      );
    }),
  );
