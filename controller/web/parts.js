// Small pieces that several views share.

/** @import { Child } from "./dom.js" */
/** @import { Lag, Tone } from "./model.js" */

import { h } from "./dom.js";
import { bytes, count, counted } from "./format.js";
import { tone } from "./model.js";
import { store, update } from "./store.js";

/**
 * Each tone has a shape as well as a colour.
 * @param {string} words
 * @param {Tone} itsTone
 */
export function badge(words, itsTone = tone(words)) {
  return h("span", { class: `badge ${itsTone}` }, words);
}

/**
 * @param {string} text
 * @param {string} label What it does to what, for a screen reader.
 * @param {() => unknown} onclick
 */
export function button(text, label, onclick) {
  return h("button", { "aria-label": label, onclick }, text);
}

/**
 * @param {string} id
 * @param {boolean} byDefault
 */
export function isOpen(id, byDefault = false) {
  return store.opened.get(id) ?? byDefault;
}

/**
 * @param {string} id
 * @param {boolean} open
 * @param {string} text
 */
export function disclosure(id, open, text) {
  const onclick = () => update({ opened: store.opened.set(id, !open) });
  return h("button", { class: "disclosure", "aria-expanded": String(open), onclick }, text);
}

/**
 * @param {string[]} texts
 * @param {Tone} itsTone
 */
export function messages(texts, itsTone) {
  return texts.length > 0 && h("ul", { class: `messages ${itsTone}` }, texts.map((text) => h("li", {}, text)));
}

/**
 * @param {string} kind Its class.
 * @param {string[]} headings Those that begin with "#" are over figures.
 * @param {Child[]} bodies
 */
export function grid(kind, headings, bodies) {
  const cells = headings.map((text) =>
    h("th", { scope: "col", class: text.startsWith("#") && "figure" }, text.replace("#", "")),
  );
  return h("div", { class: "scroller" }, h("table", { class: kind }, h("thead", {}, h("tr", {}, cells)), bodies));
}

/**
 * A row, and what belongs beneath it.
 * @param {string} key
 * @param {Child[]} cells
 * @param {Child[]} beneath
 */
export function row(key, cells, ...beneath) {
  const wide = beneath.map((it) => it && h("tr", { class: "beneath" }, h("td", { colspan: cells.length }, it)));
  return h("tbody", { key }, h("tr", {}, cells), wide);
}

/** @param {string | number} value */
export function figure(value) {
  const text = typeof value === "number" ? count(value) : value;
  return h("td", { class: value === 0 ? "figure zero" : "figure" }, text);
}

/** @param {Lag} lag */
export function backlog(lag) {
  return figure(`${lag.estimated ? "about " : ""}${counted(lag.rows, "row")}, ${bytes(lag.bytes)}`);
}
