// What the buttons do.

/** @import { Command, Failure, Request, Table, Tone } from "./model.js" */

import { Refusal, execute, fetchStatus, hasToken, setToken } from "./api.js";
import { askForToken, confirmed } from "./dialogs.js";
import { counted } from "./format.js";
import { record } from "./history.js";
import { UNREACHABLE } from "./model.js";
import { store, update } from "./store.js";

export async function refresh() {
  let status;
  try {
    status = await fetchStatus();
  } catch (error) {
    update({ trouble: error instanceof Refusal && error.needsToken ? "token" : "unreachable" });
    return;
  }
  record(status);
  update({ status, trouble: null });
}

export async function signIn() {
  const token = await askForToken("This controller shows its status only to holders of a token.");
  if (token !== null) setToken(token);
  await refresh();
}

export function forgetToken() {
  setToken(null);
  return refresh();
}

/**
 * @param {"start" | "stop"} command
 * @param {Request | "all" | "targets"} scope
 */
export async function startOrStop(command, scope) {
  const verb = command === "start" ? "Start" : "Stop";
  if (typeof scope === "object") {
    return run(`${verb} ${scope.name}`, { command, requests: [scope.name] });
  }
  const title = `${verb} all ${scope === "all" ? "requests" : "targets"}`;
  const consequence = "Capture goes on, and changes wait in the journal until you start again.";
  if (command === "start" || (await confirmed(`${title}?`, consequence, verb))) {
    await run(title, { command, [scope]: true });
  }
}

/**
 * @param {Request} request
 * @param {Table} [table]
 */
export async function reload(request, table) {
  const title = `Reload ${table ? `${table.source_table} of ` : ""}${request.name}`;
  const tables = table ? table.target_tables.join(", ") : counted(request.tables.length, "table");
  const targets = table?.target ?? request.targets.join(", ");
  const consequence = `The rows of ${tables} in ${targets} are replaced with those that ${request.source} has now.`;
  const only = table && { tables: [table.source_table], target: table.target };
  if (await confirmed(`${title}?`, consequence, "Reload")) {
    await run(title, { command: "reload", request: request.name, ...only });
  }
}

/**
 * @param {string} title
 * @param {Command} command
 */
async function run(title, command) {
  if (store.notices.get(title)?.tone === "busy") return;
  /**
   * @param {Tone} tone
   * @param {string[]} lines
   */
  const tell = (tone, lines) => {
    const kept = [...store.notices].filter(([, notice]) => ["busy", "bad"].includes(notice.tone));
    update({ notices: new Map(kept).set(title, { title, tone, lines }) });
  };
  let reason = hasToken() ? null : `${title} needs it.`;
  for (;;) {
    if (reason !== null) {
      const token = await askForToken(reason);
      if (token === null) return;
      setToken(token);
    }
    tell("busy", ["Waiting for the outcome…"]);
    try {
      const { lines, warnings, faults } = await execute(command);
      const tone = warnings.length > 0 ? "held" : "good";
      tell(faults.length > 0 ? "bad" : tone, [...faults.flatMap(explain), ...lines, ...warnings]);
      break;
    } catch (error) {
      if (!(error instanceof Refusal)) {
        tell("bad", [`${UNREACHABLE}. The command may or may not have taken effect.`]);
        break;
      }
      tell("bad", explain(error.failure));
      if (!error.needsToken) break;
      reason = `Refused: ${error.message}.`;
    }
  }
  await refresh();
}

/** @param {Failure} failure */
function explain({ message, next_step }) {
  return next_step ? [message, `Try: ${next_step}`] : [message];
}
