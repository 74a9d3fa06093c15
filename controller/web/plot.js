// A line plot of the last few minutes.

import { h } from "./dom.js";

/** @typedef {{ time: number, value: number }} Point Time is in milliseconds. */

export const SPAN_MILLISECONDS = 5 * 60_000;
/** A longer silence is drawn as a gap, since nothing is known of it. */
const GAP_MILLISECONDS = 15_000;
const WIDTH = 1000;
const HEIGHT = 100;

/**
 * @param {string} title
 * @param {string} unit
 * @param {Point[]} points
 * @param {(value: number) => string} format
 * @param {number} now
 */
export function plot(title, unit, points, format, now) {
  const peak = Math.max(0, ...points.map((point) => point.value));
  const top = roundUp(peak);
  const known = now - Math.min(now, ...points.map((point) => point.time));
  const minutes = Math.max(1, Math.ceil(Math.min(known, SPAN_MILLISECONDS) / 60_000));
  /** @param {Point} point */
  const x = (point) => (WIDTH * (1 - (now - point.time) / (minutes * 60_000))).toFixed(1);
  /** @param {Point} point */
  const y = (point) => (HEIGHT * (1 - point.value / top)).toFixed(1);

  const runs = unbroken(points).map((run) => run.map((point) => `${x(point)},${y(point)}`));
  const floor = (/** @type {string | undefined} */ at) => `${at?.split(",")[0]},${HEIGHT}`;
  const areas = runs.map((run) => `M${floor(run[0])} ${run.join(" ")} ${floor(run.at(-1))}Z`);
  const last = points.at(-1);
  const labels = (/** @type {string[]} */ ...texts) => texts.map((text) => h("span", {}, text));
  return h("figure", { class: "card plot" },
    h("figcaption", {}, h("h3", {}, title), h("b", {}, last ? format(last.value) : "–"), unit),
    h("div", { class: "y-axis", "aria-hidden": "true" }, labels(format(top), format(top / 2), "0")),
    h("svg", {
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${title} over the last ${minutes} min, at most ${format(peak)}`,
    },
      h("path", { class: "grid", d: [0, HEIGHT / 2, HEIGHT].map((at) => `M0,${at}H${WIDTH}`).join("") }),
      h("path", { class: "area", d: areas.join("") }),
      h("path", { class: "line", d: runs.map((run) => `M${run.join(" ")}`).join("") }),
    ),
    h("div", { class: "x-axis", "aria-hidden": "true" }, labels(`${minutes} min ago`, "now")),
  );
}

/**
 * A round number above `value`, whose half is round too.
 * @param {number} value
 */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return power * ([1, 2, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}

/** @param {Point[]} points */
function unbroken(points) {
  /** @type {Point[][]} */
  const runs = [];
  for (const point of points) {
    const run = runs.at(-1);
    if (run && point.time - (run.at(-1)?.time ?? 0) <= GAP_MILLISECONDS) run.push(point);
    else runs.push([point]);
  }
  return runs;
}
