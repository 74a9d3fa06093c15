// Talks to the controller. The token travels in a header and never in a cookie, so the browser
// cannot be made to send it on behalf of another site.

/** @import { Command, Failure, Reply, Status } from "./model.js" */

const READ_MILLISECONDS = 10_000;

/** The controller answered, and said no. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {Failure} failure
   */
  constructor(status, failure) {
    super(failure.message);
    this.needsToken = status === 401;
    this.failure = failure;
  }
}

export function hasToken() {
  return sessionStorage.getItem("token") !== null;
}

/** @param {string | null} token */
export function setToken(token) {
  if (token === null) sessionStorage.removeItem("token");
  else sessionStorage.setItem("token", token);
}

/** Moves the token of `tapline status --link` out of the address bar. */
export function takeTokenFromLink() {
  if (location.hash.length > 1) {
    setToken(decodeURIComponent(location.hash.slice(1)));
    history.replaceState(null, "", location.pathname);
  }
}

/** @returns {Promise<Status>} */
export function fetchStatus() {
  return call("api/v1/status", { signal: AbortSignal.timeout(READ_MILLISECONDS) });
}

/**
 * @param {Command} command
 * @returns {Promise<Reply>}
 */
export function execute(command) {
  return call("api/v1/commands", { method: "POST", body: JSON.stringify(command) });
}

/**
 * @param {string} path
 * @param {RequestInit} options
 */
async function call(path, options) {
  const authorization = `Bearer ${sessionStorage.getItem("token") ?? ""}`;
  const response = await fetch(path, { ...options, headers: { authorization } });
  const answer = await response.json();
  if (!response.ok) throw new Refusal(response.status, answer);
  return answer;
}
