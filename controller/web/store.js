// What the page knows, and what the operator has chosen to see.

/** @import { Status, Tone } from "./model.js" */

/** @typedef {{ title: string, tone: Tone, lines: string[] }} Notice */

export const store = {
  /** The last that was received. @type {Status | null} */
  status: null,
  /** Why there is no newer one. @type {"unreachable" | "token" | null} */
  trouble: null,
  /** The commands under way and the outcomes of the last, by their titles. @type {Map<string, Notice>} */
  notices: new Map(),
  search: "",
  /** Only tables in this state are listed, unless it is "". */
  state: "",
  /** The consumer that is plotted, or "" for all. */
  plotted: "",
  /** What has been opened or closed by hand. @type {Map<string, boolean>} */
  opened: new Map(),
};

export const changes = new EventTarget();

/** @param {Partial<typeof store>} values */
export function update(values = {}) {
  Object.assign(store, values);
  changes.dispatchEvent(new Event("change"));
}
