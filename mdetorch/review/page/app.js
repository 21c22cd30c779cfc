// State that all views share: the server's state and the active view.

/** @import { Detection, Recording, ServerState, Span } from "./api.js" */
/** @import { Command } from "./commands.js" */

import { getJson } from "./api.js";

/**
 * @typedef {object} View
 * @property {(span?: Span) => Promise<void>} activate Shows the view, focused on `span` if given.
 * @property {(detection?: Detection) => Promise<void>} refresh Called after the labels change, with the new state of
 *   the affected detection if there is exactly one.
 * @property {(previousState: ServerState) => unknown} [handlePoll] Called after each poll of the server's state.
 * @property {() => Command[]} getCommands
 */

export const app = {
  /** @type {ServerState} */
  state: await getJson("state"),
  /** @type {Recording[]} */
  recordings: await getJson("recordings"),
  /** @type {Record<string, View>} */
  views: {},
  viewName: "",
  previousViewName: "queue",
  get activeView() {
    return this.views[this.viewName];
  },
};

/**
 * @param {string} name
 * @param {Span} [span]
 */
export async function showView(name, span) {
  if (app.viewName && app.viewName !== "similar") app.previousViewName = app.viewName;
  app.viewName = name;
  history.replaceState(null, "", `#${name === "similar" ? app.previousViewName : name}`);
  for (const section of document.querySelectorAll("section")) section.hidden = section.id !== name;
  await app.activeView.activate(span);
}

/**
 * Stores a value for this tab and server; it persists across reloads.
 * @param {string} key
 * @param {unknown} value
 */
export function saveTabState(key, value) {
  sessionStorage.setItem(location.pathname + key, JSON.stringify(value));
}

/** @param {string} key */
export function loadTabState(key) {
  return JSON.parse(sessionStorage.getItem(location.pathname + key) ?? "null");
}
