// The page as a whole, and the loop that keeps it current.

/** @import { Status, Tone } from "./model.js" */

import { forgetToken, refresh, signIn } from "./actions.js";
import { hasToken, takeTokenFromLink } from "./api.js";
import { consumers, hosts, plots } from "./consumers.js";
import { byId, draw, h } from "./dom.js";
import { count, counted, moment } from "./format.js";
import { UNREACHABLE } from "./model.js";
import { badge, button, disclosure, isOpen, messages } from "./parts.js";
import { requests } from "./requests.js";
import { changes, store, update } from "./store.js";

const REFRESH_MILLISECONDS = 1000;
const HIDDEN_REFRESH_MILLISECONDS = 10_000;
const ALERTS_AT_A_GLANCE = 5;

/** @type {Record<string, Tone>} */
const SEVERITY_TONES = { INFO: "good", WARNING: "held", SEVERE: "bad" };

/** @returns {{ words: string, tone: Tone }} */
function verdict() {
  if (store.trouble === "unreachable") return { words: UNREACHABLE, tone: "bad" };
  if (store.trouble === "token") return { words: "Token needed", tone: "held" };
  return store.status?.well ? { words: "All is well", tone: "good" } : { words: "Needs attention", tone: "bad" };
}

function render() {
  const { trouble } = store;
  const status = trouble === "token" ? null : store.status;
  const { words, tone } = verdict();
  document.title = `${words} · tapline`;
  const age = status && (trouble ? `last heard at ${moment(status.time)}` : `running since ${moment(status.started)}`);
  draw(byId("page", HTMLElement), [
    h("header", { class: `masthead ${tone}` },
      h("h1", {}, h("img", { src: "icon.svg", alt: "" }), "tapline"),
      h("div", { id: "verdict", role: "status" }, h("strong", {}, words), status && !trouble && badge(status.state)),
      status && h("span", { class: "quiet about" }, `${status.config} · ${age}`),
      trouble === "token" && button("Enter token", "Enter token", signIn),
      !trouble && hasToken() && button("Forget token", "Forget token", forgetToken),
    ),
    status && h("main", { class: trouble !== null && "stale" },
      messages(warnings(status), status.well ? "held" : "bad"),
      plots(status),
      requests(status),
      consumers(status),
      hosts(status),
      alerts(status),
    ),
    h("div", { id: "notices", "aria-live": "polite" }, [...store.notices.values()].map(notice)),
  ]);
}

/**
 * What is wrong with a host or a consumer is repeated here, since their lists may be far down.
 * @param {Status} status
 */
function warnings(status) {
  const { level, measure } = status.monitor;
  const isAboveLevel = ["warning", "throttled"].includes(level);
  const inTrouble = status.consumers.filter((it) => it.figures.stuck || it.state === "Not replicating - offline");
  return [
    ...status.messages,
    ...(isAboveLevel ? [`Storage monitor: ${level}, at ${count(measure ?? 0)}`] : []),
    ...status.hosts.flatMap((it) => (it.state === "error" ? it.messages.map((text) => `${it.name}: ${text}`) : [])),
    ...inTrouble.flatMap((it) => it.messages.map((text) => `${it.source} → ${it.target}: ${text}`)),
  ];
}

/** @param {Status} status */
function alerts({ alerts: all, alerts_undelivered: missed }) {
  const showsAll = isOpen("alerts");
  const items = (showsAll ? all : all.slice(0, ALERTS_AT_A_GLANCE)).map(({ time, severity, message }) =>
    h("li", {},
      h("time", { class: "quiet", datetime: time }, moment(time)),
      h("span", {}, badge(severity, SEVERITY_TONES[severity])),
      h("span", {}, message),
    ),
  );
  return all.length > 0 && h("section", { id: "alerts" },
    h("h2", {}, "Latest alerts"),
    h("div", { class: "card" },
      missed > 0 && messages([`Receivers have missed ${counted(missed, "alert")}. The log says why.`], "held"),
      h("ol", {}, items),
      all.length > ALERTS_AT_A_GLANCE && h("footer", {}, disclosure("alerts", showsAll, `The last ${all.length}`)),
    ),
  );
}

/** @param {import("./store.js").Notice} notice */
function notice({ title, tone, lines }) {
  const dismiss = () => {
    store.notices.delete(title);
    update();
  };
  return h("div", { key: title, class: `card notice ${tone}` },
    h("strong", {}, tone === "bad" ? `${title}: failed` : title),
    tone !== "busy" && button("Dismiss", `Dismiss ${title}`, dismiss),
    h("div", {}, lines.map((line) => h("p", {}, line))),
  );
}

changes.addEventListener("change", render);
addEventListener("keydown", (event) => {
  if (event.key === "/" && !(event.target instanceof HTMLInputElement)) {
    event.preventDefault();
    document.getElementById("search")?.focus();
  }
});
addEventListener("hashchange", () => {
  takeTokenFromLink();
  refresh();
});
document.addEventListener("visibilitychange", refresh);

async function poll() {
  await refresh();
  setTimeout(poll, document.hidden ? HIDDEN_REFRESH_MILLISECONDS : REFRESH_MILLISECONDS);
}

takeTokenFromLink();
await poll();
if (store.trouble === "token") await signIn();
