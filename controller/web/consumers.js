// Hosts, and consumers with their plots and statistics.

/** @import { Consumer, Figures, Status } from "./model.js" */

import { h } from "./dom.js";
import { bytes, compact, count, duration, moment } from "./format.js";
import { lags, rates } from "./history.js";
import { consumerName, tone } from "./model.js";
import { backlog, badge, disclosure, figure, grid, isOpen, messages, row } from "./parts.js";
import { plot } from "./plot.js";
import { store, update } from "./store.js";

const HOST_TONES = /** @type {const} */ ({ active: "good", inactive: "held", error: "bad" });

/** @param {Status} status */
export function plots(status) {
  const names = status.consumers.map(consumerName);
  const only = names.includes(store.plotted) ? store.plotted : "";
  const now = Date.parse(status.time);
  /** @param {Event} event */
  const onchange = (event) => update({ plotted: /** @type {HTMLSelectElement} */ (event.target).value });
  const behind = only === "" && names.length > 1 ? "at worst" : "behind";
  return h("section", { id: "plots" },
    h("div", { class: "toolbar" },
      h("h2", {}, "Throughput and lag"),
      names.length > 1 && h("select", { "aria-label": "Consumer to plot", onchange },
        ["", ...names].map((value) => h("option", { key: value, value }, value || "All consumers")),
      ),
    ),
    // Apart, since the rows of a load would flatten the changes.
    plot("Events applied", "a second", rates("events", only), compact, now),
    plot("Rows sent", "a second", rates("rows", only), compact, now),
    plot("Lag", behind, lags(only), duration, now),
  );
}

/** @param {Status} status */
export function consumers(status) {
  const headings = ["Source → target", "State", "#Lag", "#Behind by", "#In flight", "#Restarts", "Target"];
  const rows = status.consumers.map((consumer) => {
    const { figures, state } = consumer;
    const name = consumerName(consumer);
    const open = isOpen(`consumer ${name}`);
    return row(name, [
      h("th", { scope: "row" }, disclosure(`consumer ${name}`, open, name)),
      h("td", {}, badge(state), figures.stuck && badge(`Stuck at ${figures.stuck}`, "bad")),
      figure(duration(figures.lag.seconds)),
      backlog(figures.lag),
      figure(figures.transactions_in_flight),
      figure(consumer.restarts),
      h("td", { class: "quiet url" }, consumer.target_url),
    ], messages(consumer.messages, figures.stuck ? "bad" : tone(state)), open && statistics(consumer));
  });
  return rows.length > 0 && h("section", { id: "consumers" },
    h("h2", {}, "Consumers"),
    h("div", { class: "card" }, grid("", headings, rows)),
  );
}

/** @param {Consumer} consumer */
function statistics({ figures, started }) {
  const { work, loaders, queue, policies } = figures;
  const hasPolicies = Object.values(policies.since_start.total).some(Boolean);
  return h("div", { class: "statistics" },
    h("p", { class: "quiet" },
      `Started ${moment(started)}. Queue: ${count(queue.remaining)} remaining, `,
      `high-water mark ${count(queue.high_water_mark)}.`,
    ),
    sheet({ Consumer: work, ...Object.fromEntries(loaders.map((it, place) => [`Loader ${place + 1}`, it])) }),
    sheet({ Queue: queue.work }),
    hasPolicies && sheet({ Policies: policies }),
  );
}

/**
 * A column for each count, and a row for each period of each thing.
 * @param {Record<string, Figures>} things
 */
function sheet(things) {
  const counts = Object.keys(Object.values(things)[0]?.since_start.total ?? {});
  const headings = counts.map((name) => `#${name.replace("microseconds", "time").replaceAll("_", " ")}`);
  const rows = Object.entries(things).flatMap(([thing, { since_start, last_interval }]) =>
    [since_start, last_interval].map((period, place) => period && row(`${thing} ${place}`, [
      h("th", { scope: "row" }, place === 0 && thing),
      h("td", { class: "quiet" }, place === 0 ? "since start" : `last ${count(period.seconds)} s`),
      ...counts.map((name) => {
        const total = period.total[name] ?? 0;
        if (name.endsWith("microseconds")) return figure(duration(total / 1e6));
        return figure(total && `${count(total)} (${compact(period.per_second[name] ?? 0)}/s)`);
      }),
    ])),
  );
  return grid("", ["", "Period", ...headings], rows);
}

/** @param {Status} status */
export function hosts(status) {
  const rows = status.hosts.map(({ name, url, state, figures, messages: texts }) =>
    row(name, [
      h("th", { scope: "row" }, name),
      h("td", {}, badge(state, HOST_TONES[state]), figures.throttled && badge("Throttled", "bad")),
      backlog(figures.backlog),
      figure(figures.retained_wal_bytes === null ? "–" : bytes(figures.retained_wal_bytes)),
      h("td", { class: "quiet url" }, url),
    ], messages(texts, HOST_TONES[state])),
  );
  return rows.length > 0 && h("section", { id: "hosts" },
    h("h2", {}, "Hosts"),
    h("div", { class: "card" }, grid("", ["Source", "State", "#Backlog", "#Retained WAL", "Address"], rows)),
  );
}
