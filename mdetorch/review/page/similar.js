// The "Find more like this" view: the nearest matches of a span, updated while the search runs.

/** @import { SearchResult, Span } from "./api.js" */
/** @import { View } from "./app.js" */

import { getJson } from "./api.js";
import { app, showView } from "./app.js";
import { CardGrid } from "./cards.js";
import { findElement } from "./dom.js";
import { formatPercent, formatTime } from "./format.js";

const panel = findElement("#similar .card-panel");
const grid = new CardGrid(panel, false);

/** @type {Span} */
let querySpan;
let isSearching = false;
let renderedJson = "";

async function loadHits() {
  const { recording, onset, offset } = querySpan;
  /** @type {SearchResult} */
  const { hits, progress, errors } = await getJson(`recordings/${recording}/similar`, { start: onset, stop: offset });
  isSearching = progress !== null;
  const status = progress === null ? "select those that are the same sound" : `searching, ${formatPercent(progress)}`;
  const details = [`${app.recordings[recording].name} at ${formatTime(onset)}`, status, ...errors];
  findElement(".details", panel).textContent = details.join(" · ");
  const json = JSON.stringify(hits);
  if (json === renderedJson) return;
  renderedJson = json;
  grid.setDetections(hits, isSearching ? "Searching…" : "Nothing was found.");
}

function resetAndLoadHits() {
  grid.resetSelection();
  renderedJson = "";
  return loadHits();
}

/** @type {View} */
export const similarView = {
  activate(span) {
    querySpan = span ?? querySpan;
    grid.setDetections([], "Searching…");
    return resetAndLoadHits();
  },

  refresh: loadHits,

  async handlePoll() {
    if (isSearching) await loadHits();
  },

  getCommands: () => [
    ...grid.getCommands(resetAndLoadHits),
    { keys: ["Escape"], name: "Back", run: () => showView(app.previousViewName) },
  ],
};
