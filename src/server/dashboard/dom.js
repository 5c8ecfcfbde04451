// Building elements, and updating the page in place. Strings only ever become text nodes.

/** @typedef {Record<string, string | number | boolean | null | undefined>} Attributes */

const SVG_TAGS = ["svg", "rect", "title"];

/**
 * @param {string} name A tag, with any classes after dots.
 * @param {Attributes} attributes
 * @param {Child[]} children
 * @returns {Element}
 */
export function h(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = SVG_TAGS.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (value !== false && value !== null && value !== undefined)
      element.setAttribute(key, value === true ? "" : String(value));
  }
  /** @param {Child} child */
  const add = (child) => {
    if (Array.isArray(child)) child.forEach(add);
    else if (child || child === 0) element.append(typeof child === "number" ? String(child) : child);
  };
  add(children);
  return element;
}

/** @param {Node | undefined} node */
const keyOf = (node) => (node instanceof Element ? node.getAttribute("data-key") : null);

/**
 * Makes `shown` like `wanted`, keeping its elements, so that focus, scrolling and selection outlast an update.
 * @param {Element} shown
 * @param {Element} wanted
 */
export function morphChildren(shown, wanted) {
  const children = [...wanted.childNodes];
  children.forEach((child, index) => {
    const key = keyOf(child);
    const old = key
      ? [...shown.childNodes].slice(index).find((other) => keyOf(other) === key)
      : shown.childNodes[index];
    if (!old || old.nodeName !== child.nodeName || keyOf(old) !== key) {
      shown.insertBefore(child, shown.childNodes[index] ?? null);
      return;
    }
    // Moving the element itself would take its focus.
    while (shown.childNodes[index] !== old) shown.childNodes[index].remove();
    if (old instanceof Element && child instanceof Element) morph(old, child);
    else if (old.nodeValue !== child.nodeValue) old.nodeValue = child.nodeValue;
  });
  while (shown.childNodes.length > children.length) shown.lastChild?.remove();
}

/**
 * @param {Element} shown
 * @param {Element} wanted
 */
function morph(shown, wanted) {
  const value = wanted instanceof HTMLSelectElement ? wanted.value : wanted.getAttribute("value");
  for (const { name } of [...shown.attributes]) {
    if (name !== "open" && !wanted.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  morphChildren(shown, wanted);
  const isField = shown instanceof HTMLInputElement || shown instanceof HTMLSelectElement;
  if (isField && value !== null && shown !== document.activeElement) shown.value = value;
}
