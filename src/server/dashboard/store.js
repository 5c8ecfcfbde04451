// What the API has answered. A page draws from this at once, and again when a newer answer comes.

/**
 * @template T
 * @typedef {{data?: T, error?: string}} Answer
 */
/** @typedef {Answer<unknown> & {round: number, isAsking: boolean, isUsed: boolean}} Entry */

/** @type {Map<string, Entry>} */
const entries = new Map();
let round = 0;

export const changes = new EventTarget();

/**
 * @param {string} path
 * @param {unknown} [body] With one, the request is a POST.
 */
export async function request(path, body) {
  const post = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, { ...(body === undefined ? {} : post), signal: AbortSignal.timeout(125_000) });
  const answer = await response.json().catch(() => null);
  if (response.status === 401 && body === undefined) forget("/api/v1/session");
  if (!response.ok)
    throw new Error(answer?.error ?? `the server answered HTTP ${response.status}`, { cause: response.status });
  return answer;
}

/**
 * @param {string} route Under /api/v1.
 * @param {Record<string, string | number | null | undefined>} query
 * @param {boolean} isLive Whether to ask again when the fleet changes.
 * @returns {Answer<unknown>}
 */
function ask(route, query, isLive) {
  const given = Object.entries(query).flatMap(([key, value]) => (value ? [[key, String(value)]] : []));
  const path = `/api/v1/${route}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
  const entry = entries.get(path) ?? { round: -1, isAsking: false, isUsed: true };
  entries.set(path, entry);
  entry.isUsed = true;
  if (!entry.isAsking && (entry.round < 0 || (isLive && entry.round < round))) {
    Object.assign(entry, { round, isAsking: true });
    request(path)
      .then((data) => Object.assign(entry, { data, error: undefined }))
      .catch((error) => {
        // While the server is out of reach, the banner says so and the last answer stays.
        const isPassing = error instanceof TypeError || [429, 502, 503, 504].includes(error.cause);
        if (!(isPassing && entry.data)) Object.assign(entry, { data: undefined, error: error.message });
      })
      .finally(() => {
        entry.isAsking = false;
        changes.dispatchEvent(new Event("change"));
      });
  }
  return entry;
}

/**
 * @template {keyof Schemas} S
 * @param {S} _schema The answer's name in the OpenAPI document, for the type checker.
 * @param {string} route
 * @param {Record<string, string | number | null | undefined>} query
 */
export function use(_schema, route, query = {}, isLive = true) {
  return /** @type {Answer<Schemas[S]>} */ (ask(route, query, isLive));
}

/** Has each live answer fetched again, or with `all` every one. */
export function refresh(all = false) {
  round += 1;
  if (all) entries.forEach((entry) => (entry.round = -1));
  changes.dispatchEvent(new Event("change"));
}

/** @param {string} path */
function forget(path) {
  const entry = entries.get(path);
  if (entry) entry.round = -1;
}

/** Drops what the last drawing did not use. */
export function sweep() {
  entries.forEach((entry, path) => (entry.isUsed ? (entry.isUsed = false) : entries.delete(path)));
}
