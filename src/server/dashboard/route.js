// The address after `#` holds the whole view, so that every view has a link.

/** @typedef {Record<string, string | number | null | undefined>} Params */

export function current() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  /** @param {string} step */
  const decoded = (step) =>
    new URLSearchParams(`a=${step.replaceAll("+", "%2B").replaceAll("&", "%26")}`).get("a") ?? "";
  const [page, ...rest] = path.split("/").map(decoded);
  return { page, name: rest.join("/"), params: Object.fromEntries(new URLSearchParams(query)) };
}

/** @param {string} path */
export const encoded = (path) => path.split("/").map(encodeURIComponent).join("/");

/**
 * @param {string} path
 * @param {Params} params
 */
export function link(path, params = {}) {
  const query = new URLSearchParams(
    Object.entries(params).flatMap(([key, value]) => (value ? [[key, String(value)]] : [])),
  ).toString();
  return `#/${encoded(path)}${query && `?${query}`}`;
}

/**
 * This view, with some parameters changed.
 * @param {Params} changed
 */
export function here(changed) {
  const { page, name, params } = current();
  return link(name ? `${page}/${name}` : page, { ...params, ...changed });
}
