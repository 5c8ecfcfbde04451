// The event stream, and whether what the page shows is still fresh.

import { changes, refresh } from "./store.js";

/** The server repeats its version every 10 s. */
const SILENCE_LIMIT = 25_000;
/** A stream that ends is opened again within a second, which is no outage. */
const RECONNECT_GRACE = 3000;
const TICK = 1000;
/** Pods and events change with no new version. */
const REFRESH_ANYWAY = 15_000;

/** @type {EventSource | null} */
let source = null;
let [heardAt, staleAt, refreshedAt] = [Date.now(), Date.now() + SILENCE_LIMIT, Date.now()];
let [version, hasNews, wasStale] = ["", false, false];

/** When the server was last heard from, if that is too long ago. */
export const staleSince = () => (wasStale ? new Date(heardAt).toISOString() : null);

/** @param {boolean} isWanted */
export function follow(isWanted) {
  // A browser has six connections for a host, which hidden tabs must not use up.
  if (!isWanted || document.hidden) {
    source?.close();
    [source, version, staleAt] = [null, "", Date.now() + RECONNECT_GRACE];
  } else if (!source) {
    source = new EventSource("/api/v1/events");
    source.addEventListener("change", ({ data }) => {
      hasNews ||= data !== version;
      [version, heardAt, staleAt] = [data, Date.now(), Date.now() + SILENCE_LIMIT];
    });
    source.addEventListener(
      "error",
      () => ([version, staleAt] = ["", Math.min(staleAt, Date.now() + RECONNECT_GRACE)]),
    );
  }
}

setInterval(() => {
  if (!source) return;
  const isStale = Date.now() > staleAt;
  if (source.readyState === EventSource.CLOSED) {
    // It was refused, perhaps because the session has ended.
    source = null;
    refresh(true);
  } else if (hasNews || Date.now() > refreshedAt + REFRESH_ANYWAY) {
    [hasNews, refreshedAt] = [false, Date.now()];
    refresh();
  }
  if (isStale !== wasStale) changes.dispatchEvent(new Event("change"));
  wasStale = isStale;
}, TICK);

document.addEventListener("visibilitychange", () => {
  follow(false);
  changes.dispatchEvent(new Event("change"));
});
