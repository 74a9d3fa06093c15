// Draws descriptions of elements, touching only what differs, so that the focus, a selection and
// the scroll position survive each refresh. Strings become text nodes and never markup.

import { printable } from "./format.js";

/**
 * @typedef {string | number | boolean | undefined | ((event: Event) => void)} Attribute
 * @typedef {{ tag: string, attributes: Record<string, Attribute>, children: Child[] }} View
 * @typedef {View | string | false | null | undefined} Child
 */

const SVG = "http://www.w3.org/2000/svg";

/** @type {WeakMap<Node, { key: string, view: View | string }>} */
const drawn = new WeakMap();

/**
 * An attribute `key` names an element among siblings that come and go. `onclick` and its like take functions.
 * @param {string} tag
 * @param {Record<string, Attribute>} attributes
 * @param {(Child | Child[])[]} children
 * @returns {View}
 */
export function h(tag, attributes = {}, ...children) {
  return { tag, attributes, children: children.flat() };
}

/**
 * @param {Element} parent
 * @param {Child[]} children
 */
export function draw(parent, children) {
  /** @type {Map<string, View | string>} */
  const wanted = new Map();
  children.forEach((view, place) => {
    if (view) {
      wanted.set(typeof view === "string" ? `${place}` : `${view.tag} ${view.attributes.key ?? place}`, view);
    }
  });
  /** @type {Map<string, Node>} */
  const kept = new Map();
  for (const node of [...parent.childNodes]) {
    const key = drawn.get(node)?.key ?? "";
    if (wanted.has(key)) kept.set(key, node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const [key, view] of wanted) {
    const node = kept.get(key) ?? create(parent, view);
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
    update(node, view, drawn.get(node)?.view);
    drawn.set(node, { key, view });
  }
}

/**
 * @param {Element} parent
 * @param {View | string} view
 */
function create(parent, view) {
  if (typeof view === "string") return document.createTextNode("");
  const isDrawing = view.tag === "svg" || parent.namespaceURI === SVG;
  return isDrawing ? document.createElementNS(SVG, view.tag) : document.createElement(view.tag);
}

/**
 * @param {Node} node
 * @param {View | string} view
 * @param {View | string | undefined} previous
 */
function update(node, view, previous) {
  if (typeof view === "string") {
    if (view !== previous) node.textContent = printable(view);
    return;
  }
  const element = /** @type {Element} */ (node);
  const before = typeof previous === "object" ? previous.attributes : {};
  for (const name of Object.keys({ ...before, ...view.attributes })) {
    const value = view.attributes[name];
    if (name === "key" || value === before[name]) continue;
    if (name.startsWith("on")) Object.assign(element, { [name]: value });
    else if (value === undefined || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  draw(element, view.children);
}

/**
 * An element of index.html.
 * @template {Element} T
 * @param {string} id
 * @param {new () => T} type
 */
export function byId(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new Error(`index.html has no #${id}`);
  return element;
}
