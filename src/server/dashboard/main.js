// The frame around the pages, and everything that people can click or type.

import { h, morphChildren } from "./dom.js";
import { follow, staleSince } from "./live.js";
import { appPage } from "./pages/app.js";
import { clusterPage, clustersPage } from "./pages/clusters.js";
import { drillPage } from "./pages/drill.js";
import { fleetPage } from "./pages/fleet.js";
import { historyPage } from "./pages/history.js";
import { rolloutsPage } from "./pages/rollouts.js";
import { searchPage } from "./pages/search.js";
import * as ui from "./parts.js";
import { current, here, link } from "./route.js";
import { changes, refresh, request, sweep, use } from "./store.js";

/** @type {Map<string, [string, (name: string) => Child]>} */
const PAGES = new Map([
  ["", ["Fleet", fleetPage]],
  ["clusters", ["Clusters", (/** @type {string} */ name) => (name ? clusterPage(name) : clustersPage())]],
  ["search", ["Search", searchPage]],
  ["rollouts", ["Rollouts", rolloutsPage]],
  ["history", ["History", historyPage]],
  ["what-if", ["What if", drillPage]],
  ["apps", ["App", appPage]],
]);

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {Schemas["Access"]} access */
const loginPage = ({ token, oidc, local }) =>
  h(
    "section.card.login",
    {},
    h("h1", {}, "Log in"),
    local && h("p.muted", {}, "Flotilla made an operator's token when it started. Its log names the file."),
    oidc && h("a.button.primary", { href: "/auth/login" }, "Log in with single sign-on"),
    token &&
      h(
        "form",
        { id: "login" },
        h(
          "label",
          {},
          "Token",
          h("input", { type: "password", name: "token", required: true, autocomplete: "current-password" }),
        ),
        h("button", {}, "Log in"),
      ),
  );

/** @param {Schemas["Access"]} access */
function frame(access) {
  const { page, name } = current();
  const { caller } = access;
  const isAnonymous = access.local && caller?.role === "viewer";
  const wantsLogin = !caller || (isAnonymous && page === "login");
  const [title, body] = PAGES.get(page === "login" ? "" : page) ?? [
    "Not found",
    () => ui.empty("There is no such page."),
  ];
  const fleet = caller ? use("Fleet", "fleet").data : undefined;
  const [stale, open] = [caller && staleSince(), fleet ? fleet.openRollouts + Math.min(1, fleet.heldPrunes) : 0];
  document.title = [fleet?.state === "Needs attention" && "✕", name || title, "· Flotilla"].filter(Boolean).join(" ");
  const tabs = [...PAGES].filter(([path]) => caller && path !== "apps");
  return [
    h("button.skip", { "data-skip": true }, "Skip to the content"),
    h(
      "header.top",
      {},
      h(
        "a.brand",
        { href: link("") },
        h("img", { src: "/icon.svg", alt: "" }),
        "Flotilla",
        fleet && h("span.muted", {}, fleet.name),
      ),
      h(
        "nav",
        { "aria-label": "Pages" },
        tabs.map(([path, [words]]) =>
          h(
            "a",
            { href: link(path), "aria-current": path === (page === "apps" ? "" : page) && "page" },
            words,
            path === "rollouts" && open > 0 && h("span.count", {}, open),
          ),
        ),
      ),
      h(
        "div.tools",
        {},
        caller && h("span.muted", {}, ui.badge(stale ? "warn" : "good", stale ? "Offline" : "Live")),
        h(
          "button",
          { "data-theme-switch": true, "aria-label": "Switch between light and dark", title: "Light or dark" },
          "◐",
        ),
        isAnonymous && h("a.button", { href: link("login") }, "Log in"),
        caller &&
          !isAnonymous &&
          h("button", { "data-post": "/auth/logout", title: `${caller.name}, ${caller.role}` }, "Log out"),
      ),
    ),
    stale &&
      h(
        "p.stale",
        { role: "alert" },
        ui.sign("warn"),
        " Flotilla is not answering. This is how things were ",
        ui.ago(stale),
        ".",
      ),
    h(
      "main",
      { id: "main", tabindex: -1, "data-key": `${page}/${name}/${wantsLogin}` },
      wantsLogin ? loginPage(access) : body(name),
    ),
  ];
}

let isDue = false;

function draw() {
  if (isDue) return;
  isDue = true;
  setTimeout(() => {
    isDue = false;
    const session = use("Access", "session", {}, false);
    follow(Boolean(session.data?.caller));
    const focused = document.activeElement;
    morphChildren(byId("page"), h("div", {}, ui.when(session, frame)));
    if (focused && !focused.isConnected) document.getElementById("main")?.focus({ preventScroll: true });
    sweep();
  }, 16);
}

let toastTimer = 0;

/**
 * @param {string} path
 * @param {unknown} body
 */
async function post(path, body) {
  const said = await request(path, body).then(
    (answer) => answer?.message && ui.badge("good", `${answer.message}.`),
    (error) => ui.badge("bad", `${ui.sentence(error.message)}.`),
  );
  byId("toast").replaceChildren(...(said ? [said] : []));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId("toast").replaceChildren(), 8000);
  refresh(path.startsWith("/auth/"));
}

/**
 * What is sent is what the button said when it was pressed, even if the page changes behind the question.
 * @param {HTMLElement} button
 */
function press({ dataset: { post: path = "", body = "{}", question }, textContent }) {
  const [dialog, send] = [/** @type {HTMLDialogElement} */ (byId("confirm")), () => post(path, JSON.parse(body))];
  if (!question) return void send();
  [byId("question").textContent, byId("yes").textContent, dialog.returnValue] = [question, textContent, ""];
  dialog.onclose = () => dialog.returnValue === "yes" && send();
  dialog.showModal();
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("theme", (dataset.theme = isDark ? "light" : "dark"));
}

document.addEventListener("click", ({ target }) => {
  const button = target instanceof Element && target.closest("button");
  if (!button) return;
  if ("post" in button.dataset) press(button);
  else if ("again" in button.dataset) refresh(true);
  else if ("themeSwitch" in button.dataset) switchTheme();
  else if ("skip" in button.dataset) byId("main").focus();
});

let typingTimer = 0;

document.addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement || target instanceof HTMLSelectElement) || !target.dataset.param) return;
  const href = here({ [target.dataset.param]: target.value, offset: null });
  history.replaceState(null, "", href);
  clearTimeout(typingTimer);
  typingTimer = setTimeout(draw, target instanceof HTMLInputElement ? 150 : 0);
});

document.addEventListener("submit", (event) => {
  if (!(event.target instanceof HTMLFormElement) || event.target.id !== "login") return;
  event.preventDefault();
  post("/auth/token", { token: new FormData(event.target).get("token") });
});

document.addEventListener("keydown", (event) => {
  const field = document.querySelector("input[type=search]");
  if (event.key !== "/" || event.target instanceof HTMLInputElement || !(field instanceof HTMLElement)) return;
  event.preventDefault();
  field.focus();
});

/** The link that Flotilla prints at its start. Its code leaves the address bar before it is sent. */
function logInByLink() {
  const { page, params } = current();
  if (page !== "login" || !params.code) return;
  history.replaceState(null, "", link("login"));
  post("/auth/link", { code: params.code });
}

let shownPath = location.hash.split("?")[0];

addEventListener("hashchange", () => {
  if (shownPath !== (shownPath = location.hash.split("?")[0])) scrollTo(0, 0);
  logInByLink();
  draw();
});

changes.addEventListener("change", draw);
document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
logInByLink();
draw();
