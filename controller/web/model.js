// The part of `tapline status --json` that the page shows, and what follows from it.

/**
 * @typedef {object} Status
 * @property {string} time
 * @property {string} state
 * @property {boolean} well
 * @property {string} config
 * @property {string} started
 * @property {boolean} targets_stopped
 * @property {string[]} messages
 * @property {{ level: string, measure: number | null }} monitor
 * @property {Host[]} hosts
 * @property {Consumer[]} consumers
 * @property {Request[]} requests
 * @property {{ time: string, severity: string, message: string }[]} alerts
 * @property {number} alerts_undelivered
 */

/**
 * @typedef {object} Host
 * @property {string} name
 * @property {string} url
 * @property {"active" | "inactive" | "error"} state
 * @property {{ backlog: Lag, retained_wal_bytes: number | null, throttled: boolean }} figures
 * @property {string[]} messages
 */

/**
 * @typedef {object} Consumer
 * @property {string} source
 * @property {string} target
 * @property {string} target_url
 * @property {string} state
 * @property {string} started
 * @property {number} restarts
 * @property {ConsumerFigures} figures
 * @property {string[]} messages
 */

/**
 * @typedef {object} ConsumerFigures
 * @property {Lag} lag
 * @property {string | null} stuck
 * @property {number} transactions_in_flight
 * @property {Figures} work
 * @property {Figures[]} loaders
 * @property {{ remaining: number, high_water_mark: number, work: Figures }} queue
 * @property {Figures} policies
 */

/**
 * @typedef {object} Request
 * @property {string} name
 * @property {string} kind
 * @property {string} source
 * @property {string[]} targets
 * @property {string} state
 * @property {boolean} stopped
 * @property {string} capture
 * @property {Table[]} tables
 */

/**
 * @typedef {object} Table
 * @property {string} source_table
 * @property {string} target
 * @property {string[]} target_tables
 * @property {string} state
 * @property {InitialState | null} initial_state
 * @property {{ queue_depth: number, work: Figures }} figures
 * @property {boolean} warned
 * @property {string[]} messages
 */

/**
 * @typedef {{ started: string, ended: string | null, seconds: number, rows: number, estimated_rows: number | null }} InitialState
 * @typedef {{ seconds: number, rows: number, bytes: number, estimated: boolean }} Lag
 * @typedef {{ since_start: Period, last_interval: Period | null }} Figures
 * @typedef {{ seconds: number, total: Record<string, number>, per_second: Record<string, number> }} Period
 * @typedef {{ command: "start" | "stop", requests?: string[], all?: true, targets?: true }} StartOrStop
 * @typedef {StartOrStop | { command: "reload", request: string, tables?: string[], target?: string }} Command
 * @typedef {{ message: string, next_step: string | null }} Failure
 * @typedef {{ lines: string[], warnings: string[], faults: Failure[] }} Reply
 * @typedef {"good" | "busy" | "held" | "bad"} Tone
 */

export const UNREACHABLE = "Unable to contact controller";

/**
 * From the one that most needs attention to the one that needs none.
 * @type {Record<string, Tone>}
 */
const TONES = {
  [UNREACHABLE]: "bad",
  "Deploy Failed": "bad",
  "No Active Configuration": "bad",
  "Not replicating - offline": "bad",
  "Initial State Failed": "bad",
  "Replication offline": "held",
  "Processing Initial State": "busy",
  "Initial State Pending": "busy",
  "Replicating": "good",
  "Initial State Complete": "good",
};
const STATES = Object.keys(TONES);

/** @param {string} state */
export function tone(state) {
  return TONES[state] ?? "bad";
}

/**
 * The same for all that are at rest, so that these keep their order.
 * @param {string} state
 */
export function urgency(state) {
  return tone(state) === "good" ? 0 : STATES.length - STATES.indexOf(state);
}

/**
 * How many tables are in each state, the worst first.
 * @param {Table[]} tables
 */
export function census(tables) {
  const counts = STATES.map((state) => ({ state, tables: tables.filter((it) => it.state === state).length }));
  return counts.filter((count) => count.tables > 0);
}

/** @param {Consumer} consumer */
export function consumerName(consumer) {
  return `${consumer.source} → ${consumer.target}`;
}
