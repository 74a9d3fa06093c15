// The two questions that the page asks.

import { byId, draw } from "./dom.js";

/**
 * @param {string} reason
 * @returns {Promise<string | null>}
 */
export async function askForToken(reason) {
  const input = byId("token", HTMLInputElement);
  draw(byId("token-reason", HTMLElement), [reason]);
  const token = (await ask("token-dialog")) ? input.value.trim() : null;
  input.value = "";
  return token;
}

/**
 * @param {string} question
 * @param {string} consequence
 * @param {string} verb
 */
export function confirmed(question, consequence, verb) {
  draw(byId("confirm-title", HTMLElement), [question]);
  draw(byId("confirm-text", HTMLElement), [consequence]);
  draw(byId("confirm", HTMLElement), [verb]);
  return ask("confirm-dialog");
}

/**
 * @param {string} id
 * @returns {Promise<boolean>}
 */
function ask(id) {
  const dialog = byId(id, HTMLDialogElement);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}
