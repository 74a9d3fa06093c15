// Throughput and lag since the page was opened, worked out from successive statuses.

/** @import { Status } from "./model.js" */
/** @import { Point } from "./plot.js" */

import { consumerName } from "./model.js";
import { SPAN_MILLISECONDS } from "./plot.js";

/** @typedef {{ events: number, rows: number, lag: number }} Reading */

/** @type {{ time: number, readings: Map<string, Reading> }[]} */
let samples = [];

/** @param {Status} status */
export function record(status) {
  const time = Date.parse(status.time);
  /** @type {Map<string, Reading>} */
  const readings = new Map();
  for (const consumer of status.consumers) {
    const { events = 0, rows = 0 } = consumer.figures.work.since_start.total;
    readings.set(consumerName(consumer), { events, rows, lag: consumer.figures.lag.seconds });
  }
  // Two that are close together would make a spike of one commit.
  const recent = samples.filter((it) => it.time >= time - SPAN_MILLISECONDS && it.time < time - 500);
  samples = [...recent, { time, readings }];
}

/**
 * Each second, summed over the consumers.
 * @param {"events" | "rows"} counter
 * @param {string} only A consumer's name, or "" for all.
 * @returns {Point[]}
 */
export function rates(counter, only) {
  return samples.flatMap(({ time, readings }, place) => {
    const previous = samples[place - 1];
    if (!previous) return [];
    let sum = 0;
    for (const [name, reading] of chosen(readings, only)) {
      // A consumer that is deployed anew counts from zero again.
      sum += Math.max(0, reading[counter] - (previous.readings.get(name) ?? reading)[counter]);
    }
    return [{ time, value: (sum * 1000) / (time - previous.time) }];
  });
}

/**
 * Of the consumer that is furthest behind.
 * @param {string} only
 * @returns {Point[]}
 */
export function lags(only) {
  return samples.map(({ time, readings }) => ({
    time,
    value: Math.max(0, ...chosen(readings, only).map(([, reading]) => reading.lag)),
  }));
}

/**
 * @param {Map<string, Reading>} readings
 * @param {string} only
 */
function chosen(readings, only) {
  return [...readings].filter(([name]) => only === "" || name === only);
}
