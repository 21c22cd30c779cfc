// The entry point: renders the tabs, progress, problems and shortcuts around the views, and polls the server.

/** @import { Command } from "./commands.js" */

import { getJson } from "./api.js";
import { app, showView } from "./app.js";
import { bindShortcuts, createCommandButton, enqueueAction, isBusy } from "./commands.js";
import { createElement, findElement, findInput, showError } from "./dom.js";
import { formatCount, formatInteger, formatPercent } from "./format.js";
import { getHistoryCommands } from "./history.js";
import { stopPlayback } from "./player.js";
import { queueView } from "./queue.js";
import { recordingView } from "./recording.js";
import { retrainView } from "./retrain.js";
import { similarView } from "./similar.js";
import { unknownView } from "./unknown.js";

const POLL_INTERVAL_MS = 700;
const TABS = [
  { key: "q", viewName: "queue", title: "Queue" },
  { key: "g", viewName: "unknown", title: "Unknown sounds" },
  { key: "w", viewName: "recording", title: "Recordings" },
  { key: "t", viewName: "retrain", title: "Retrain" },
];

/** @type {WeakMap<HTMLElement, string>} The JSON of the items that each container last rendered. */
const renderedItems = new WeakMap();
let lastPolledState = app.state;

/** @returns {Command[]} */
function getTabCommands() {
  const irregularCount = app.state.undecided_irregular_count;
  return TABS.map(({ key, viewName, title }) => ({
    keys: [key],
    name: viewName === "unknown" && irregularCount ? `${title} (${formatInteger(irregularCount)})` : title,
    run: () => {
      stopPlayback();
      return showView(viewName);
    },
  }));
}

function getAllCommands() {
  return [...getTabCommands(), ...getHistoryCommands(), ...app.activeView.getCommands()];
}

/**
 * Rebuilds the children of a container only if `items` changed, because an element may be under the pointer.
 * @template Item
 * @param {string} selector
 * @param {Item[]} items
 * @param {(item: Item) => Node} createNode
 */
function renderIfChanged(selector, items, createNode) {
  const container = findElement(selector);
  const json = JSON.stringify(items);
  if (renderedItems.get(container) !== json) container.replaceChildren(...items.map(createNode));
  renderedItems.set(container, json);
}

function renderCommands() {
  /** @param {Command} command */
  const createNode = (command) => createCommandButton(command, getAllCommands);
  const viewCommands = app.activeView.getCommands();
  const actionCommands = viewCommands.filter(({ variant }) => variant);
  const footerCommands = viewCommands.filter(({ variant }) => !variant);
  renderIfChanged("#tabs", getTabCommands(), createNode);
  renderIfChanged("#history", getHistoryCommands(), createNode);
  renderIfChanged(`#${app.viewName} .actions`, actionCommands, createNode);
  renderIfChanged("#shortcuts", footerCommands, createNode);
  for (const [index, tab] of [...findElement("#tabs").children].entries()) {
    tab.ariaCurrent = String(TABS[index].viewName === app.viewName);
  }
}

function renderStatus() {
  const { audio_name, detection_progress, detection_count, undecided_count, problems, training } = app.state;
  findElement("#audio-name").textContent = audio_name;
  document.title = `${audio_name} · mdetorch review`;

  const progress = [];
  if (training.state === "running") progress.push("Training…");
  if (detection_progress !== null) progress.push(`Detecting, ${formatPercent(detection_progress)}`);
  if (detection_count) {
    progress.push(`${formatInteger(detection_count - undecided_count)} of ${formatInteger(detection_count)} decided`);
  }
  findElement("#progress").textContent = progress.join(" · ");

  findElement("#problems").hidden = !problems.length;
  findElement("#problems summary").textContent = formatCount(problems.length, "problem");
  renderIfChanged("#problems ul", problems, (problem) => createElement("li", "", problem));
}

async function pollServer() {
  try {
    const state = await getJson("state");
    if (!isBusy()) {
      const previousState = lastPolledState;
      lastPolledState = state;
      app.state = state;
      await enqueueAction(() => app.activeView.handlePoll?.(previousState));
    }
  } catch (error) {
    showError(error);
  }
  setTimeout(pollServer, POLL_INTERVAL_MS);
}

app.views = {
  queue: queueView,
  unknown: unknownView,
  similar: similarView,
  recording: recordingView,
  retrain: retrainView,
};
document.addEventListener("actionfinished", () => {
  renderCommands();
  renderStatus();
});
const requestedTab = TABS.find(({ viewName }) => `#${viewName}` === location.hash);
await enqueueAction(() => showView(requestedTab?.viewName ?? (app.state.model ? "queue" : "recording")));
bindShortcuts(getAllCommands);
findInput("#frequency-range").onchange = () => enqueueAction(() => showView(app.viewName));
pollServer();
