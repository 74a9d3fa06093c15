// The tree of requests and their tables.

/** @import { Request, Status, Table } from "./model.js" */

import { reload, startOrStop } from "./actions.js";
import { h } from "./dom.js";
import { compact, count, counted, duration, moment } from "./format.js";
import { census, tone, urgency } from "./model.js";
import { badge, button, disclosure, figure, grid, isOpen, messages, row } from "./parts.js";
import { store, update } from "./store.js";

/** So many of a request's tables are listed until the operator asks for all. */
const TABLES_AT_A_GLANCE = 10;
/** With more requests than this, those at rest start closed. */
const REQUESTS_AT_A_GLANCE = 4;
const COUNTS = ["inserts", "updates", "deletes", "errors"];

/** @param {Status} status */
export function requests(status) {
  const cards = status.requests.map((request) => card(request, status.requests.length));
  const targets = status.targets_stopped ? "start" : "stop";
  const targetsVerb = status.targets_stopped ? "Start" : "Stop";
  /** @param {Event} event */
  const oninput = (event) => update({ search: /** @type {HTMLInputElement} */ (event.target).value });
  return h("section", { id: "requests", "aria-label": "Requests" },
    h("div", { class: "toolbar" },
      h("h2", {}, "Requests"),
      h("input", { id: "search", type: "search", placeholder: "Find a table ( / )", "aria-label": "Find a table", oninput }),
      stateFilter(status),
      h("div", { class: "buttons" },
        button("Start all", "Start all requests", () => startOrStop("start", "all")),
        button("Stop all", "Stop all requests", () => startOrStop("stop", "all")),
        button(`${targetsVerb} targets`, `${targetsVerb} targets`, () => startOrStop(targets, "targets")),
      ),
    ),
    cards,
    !cards.some(Boolean) && h("p", { class: "card empty" }, cards.length > 0 ? "No table matches." : "There is none."),
  );
}

/** @param {Status} status */
function stateFilter(status) {
  const counts = census(status.requests.flatMap((request) => request.tables));
  // The filter must stay within reach after its last table has left the state.
  if (store.state && !counts.some(({ state }) => state === store.state)) {
    counts.push({ state: store.state, tables: 0 });
  }
  return h("div", { class: "filters", role: "group", "aria-label": "Only tables in a state" },
    counts.map(({ state, tables }) =>
      h("button", {
        key: state,
        class: `badge ${tone(state)}`,
        "aria-pressed": String(state === store.state),
        onclick: () => update({ state: state === store.state ? "" : state }),
      }, `${count(tables)} ${state}`),
    ),
  );
}

/**
 * @param {Request} request
 * @param {number} among How many requests there are.
 */
function card(request, among) {
  const { name } = request;
  const search = store.search.trim().toLowerCase();
  const isFiltered = search !== "" || store.state !== "";
  const tables = request.tables
    .filter((table) => store.state === "" || table.state === store.state)
    .filter((table) => [name, table.source_table, ...table.target_tables].some((it) => it.toLowerCase().includes(search)))
    .sort((a, b) => urgency(b.state) - urgency(a.state) || Number(b.warned) - Number(a.warned));
  if (isFiltered && tables.length === 0) return null;

  const id = `${isFiltered ? "found" : "request"} ${name}`;
  const open = isOpen(id, isFiltered || among <= REQUESTS_AT_A_GLANCE || urgency(request.state) > 0);
  const showsAll = isOpen(`all ${name}`);
  const listed = showsAll ? tables : tables.slice(0, TABLES_AT_A_GLANCE);
  const headings = ["Source table", "Target table", "State", "Initial state", "#Queued"]
    .concat(COUNTS.map((it) => `#${it}`), "");
  const about = [
    `${request.source} → ${request.targets.join(", ")}`,
    request.kind,
    counted(request.tables.length, "table"),
  ];
  return h("article", { key: name, class: `card request ${tone(request.state)}`, "aria-label": name },
    h("header", {},
      h("h3", {}, disclosure(id, open, name)),
      badge(request.state),
      request.stopped && badge("Stopped", "held"),
      ["disabled", "partially enabled"].includes(request.capture) && badge(`Capture ${request.capture}`, "held"),
      h("span", { class: "quiet" }, about.concat(request.capture === "enabled" ? "capture enabled" : []).join(" · ")),
      h("div", { class: "buttons" },
        button("Start", `Start ${name}`, () => startOrStop("start", request)),
        button("Stop", `Stop ${name}`, () => startOrStop("stop", request)),
        button("Reload", `Reload ${name}`, () => reload(request)),
      ),
    ),
    open && listed.length > 0 && grid("tables", headings, listed.map((table) => tableRow(request, table))),
    open && tables.length > TABLES_AT_A_GLANCE && h("footer", {},
      disclosure(`all ${name}`, showsAll, `All ${count(tables.length)} tables`),
      !showsAll && h("span", { class: "quiet" }, `Not listed: ${inWords(tables.slice(listed.length))}`),
    ),
  );
}

/** @param {Table[]} all */
function inWords(all) {
  return census(all).map(({ state, tables }) => `${count(tables)} ${state}`).join(", ");
}

/**
 * @param {Request} request
 * @param {Table} table
 */
function tableRow(request, table) {
  const { source_table: name, target, figures } = table;
  const hasSeveralTargets = request.targets.length > 1;
  const id = `table ${request.name} ${target} ${name}`;
  const hasOwnTrouble = table.state === "Initial State Failed" || (tone(table.state) === "held" && !request.stopped);
  const open = isOpen(id, table.warned || hasOwnTrouble);
  const toggle = disclosure(id, open, name);
  toggle.attributes.title = counted(table.messages.length, "message");
  return row(id, [
    h("th", { scope: "row" }, table.messages.length > 0 ? toggle : h("span", { class: "bare" }, name)),
    h("td", {}, hasSeveralTargets && h("span", { class: "quiet" }, `${target}: `), table.target_tables.join(", ")),
    h("td", {}, badge(table.state)),
    initialState(table),
    narrowFigure(figures.queue_depth),
    ...COUNTS.map((it) => narrowFigure(figures.work.since_start.total[it] ?? 0)),
    h("td", { class: "figure" },
      button("Reload", `Reload ${name} of ${request.name} in ${target}`, () => reload(request, table)),
    ),
  ], open && messages(table.messages.map(withLocalTime), tone(table.state)));
}

/**
 * The columns keep their widths, so that they line up from one request to the next.
 * @param {number} value
 */
function narrowFigure(value) {
  return value < 1e6 ? figure(value) : h("td", { class: "figure", title: count(value) }, compact(value));
}

/** @param {string} message */
function withLocalTime(message) {
  return message.replace(/^\d{4}-[\d:.T-]+Z/, (time) => `${moment(time)} `);
}

/** @param {Table} table */
function initialState({ initial_state: load, state, source_table: name }) {
  if (!load) return h("td", { class: "quiet" }, "–");
  const work = `${counted(load.rows, "row")} in ${duration(load.seconds)}`;
  if (load.ended || tone(state) !== "busy") {
    const span = `${moment(load.started)} – ${load.ended ? moment(load.ended) : "unfinished"}`;
    return h("td", { class: "load" }, work, h("small", {}, span));
  }
  // The estimate may be short, and only the end is 100%.
  const percent = load.estimated_rows ? Math.min(99, Math.floor((100 * load.rows) / load.estimated_rows)) : undefined;
  return h("td", { class: "load" },
    h("progress", { max: 100, value: percent, "aria-label": `Loading ${name}` }),
    percent !== undefined && ` ${percent}%`,
    h("small", {}, `${moment(load.started)}: ${work}`),
  );
}
