// The queue view: one detection at a time, and one key per decision.

/** @import { Detection, QueuePage } from "./api.js" */
/** @import { View } from "./app.js" */

import { getJson, IRREGULAR } from "./api.js";
import { app, loadTabState, saveTabState, showView } from "./app.js";
import { enqueueAction } from "./commands.js";
import { createElement, findElement, findInput, renderList } from "./dom.js";
import { formatCount, formatDuration, formatLabel, formatTime } from "./format.js";
import { saveDecisions } from "./history.js";
import { createLabelCommands } from "./labelling.js";
import { startAutoplay, stopPlayback, togglePlayback } from "./player.js";
import { addContext, createBox, SpectrogramPlot } from "./plot.js";
import { refreshPrecision } from "./precision.js";

// Context on each side, relative to the detection's duration.
const DISPLAY_CONTEXT_RATIO = 2;
const PLAYBACK_CONTEXT_RATIO = 0.2;
const LIST_LENGTH = 12;
const PREFETCH_COUNT = 2;

const filterForm = /** @type {HTMLFormElement} */ (findElement("#filters"));
const panel = findElement("#detection");
const plot = new SpectrogramPlot(findElement(".figure", panel));

/** @type {Detection[]} The pages that have been fetched. */
let detections = [];
let currentIndex = 0;
let totalCount = 0;
let isExhausted = false;
/** @type {number | undefined} The table index of the last fetched detection. */
let cursor;
/** @type {Record<string, string>} */
let filters = loadTabState("filters") ?? {};
let loadedModel = app.state.model;

/** @param {number} [after] The table index of the detection to resume after. Without it, the queue restarts. */
async function reloadQueue(after) {
  detections = [];
  currentIndex = 0;
  await fetchPage(after);
  if (!detections.length && after !== undefined) await fetchPage();
  render();
}

/** @param {number} [after] */
async function fetchPage(after) {
  /** @type {QueuePage} */
  const page = await getJson("queue", { ...filters, after });
  const fetchedIndices = new Set(detections.map(({ index }) => index));
  detections.push(...page.detections.filter(({ index }) => !fetchedIndices.has(index)));
  totalCount = page.total_count;
  isExhausted = !page.detections.length;
  cursor = page.detections.at(-1)?.index ?? after;
}

/** @param {number} index */
async function moveTo(index) {
  currentIndex = Math.max(0, Math.min(index, detections.length));
  while (currentIndex === detections.length && !isExhausted) await fetchPage(cursor);
  render();
  await fillUpcomingList();
}

async function fillUpcomingList() {
  if (!isExhausted && detections.length - currentIndex < LIST_LENGTH) await fetchPage(cursor);
  renderUpcomingList();
}

/** Inserts new detections after the current and the prefetched ones, so that the display does not change. */
async function mergeNewDetections() {
  const current = detections[currentIndex];
  detections.splice(currentIndex + 1 + PREFETCH_COUNT);
  await fetchPage();
  if (current) renderUpcomingList();
  else await moveTo(currentIndex);
}

/**
 * Saves a decision and advances optimistically. If the request fails, the queue returns to the detection.
 * @param {string} label "" clears the decision.
 */
async function assignLabel(label) {
  const index = currentIndex;
  const detection = detections[index];
  const wasUndecided = !detection.assigned_label;
  const request = saveDecisions([detection], label);
  if (label && detections[index + 1]) {
    currentIndex += 1;
    render();
  }
  try {
    await request;
  } catch (error) {
    await moveTo(index);
    throw error;
  }
  const isUndecided = !detection.assigned_label;
  if (findInput("[name=status]").value === "undecided") totalCount += Number(isUndecided) - Number(wasUndecided);
  if (currentIndex === index) await moveTo(label ? index + 1 : index);
  else await fillUpcomingList();
}

function render() {
  const detection = detections[currentIndex];
  panel.hidden = !detection;
  Object.assign(findElement("#no-detection"), { hidden: Boolean(detection), textContent: getEmptyMessage() });
  renderUpcomingList();
  if (!detection) return stopPlayback();

  const { label, assigned_label, onset, offset } = detection;
  findElement("h2", panel).replaceChildren(
    createElement("span", label === IRREGULAR ? "warning" : "", label),
    createElement("span", "success", assigned_label ? ` ${formatDecision(detection)}` : ""),
  );
  const details = [
    `score ${detection.score.toFixed(2)}`,
    `novelty ${detection.novelty.toFixed(1)}`,
    formatDuration(offset - onset),
    `${app.recordings[detection.recording].name} at ${formatTime(onset)}`,
  ];
  findElement(".details", panel).textContent = details.join(" · ");
  findElement(".description", panel).textContent = detection.reason;

  plot.setViewport(addContext(detection, DISPLAY_CONTEXT_RATIO));
  const box = createBox({ onset, offset, label: assigned_label || label }, plot.viewport);
  box.classList.toggle("undecided", !assigned_label);
  plot.boxLayer.replaceChildren(box);
  startAutoplay(addContext(detection, PLAYBACK_CONTEXT_RATIO), plot);
  for (const upcoming of detections.slice(currentIndex + 1, currentIndex + 1 + PREFETCH_COUNT)) {
    plot.prefetchImage(addContext(upcoming, DISPLAY_CONTEXT_RATIO));
  }
}

function renderUpcomingList() {
  const firstIndex = Math.max(0, currentIndex - 1);
  findElement("#upcoming h3").textContent = `${formatCount(totalCount, "detection")} in the queue`;
  const entries = detections.slice(firstIndex, firstIndex + LIST_LENGTH).map((detection, row) => ({
    name: detection.label,
    note: detection.assigned_label ? formatDecision(detection) : detection.score.toFixed(2),
    isCurrent: firstIndex + row === currentIndex,
    onSelect: () => enqueueAction(() => moveTo(firstIndex + row)),
  }));
  renderList(findElement("#upcoming ol"), entries);
}

/** @param {Detection} detection */
function formatDecision({ label, assigned_label }) {
  return assigned_label === label ? "accepted" : `→ ${formatLabel(assigned_label)}`;
}

function getEmptyMessage() {
  const { model, detection_progress, detection_count, undecided_count } = app.state;
  if (!model) return "There is no model yet. Label some sounds under Recordings, and then train one under Retrain.";
  if (totalCount) return `End of the queue. Press Enter to restart with ${formatCount(totalCount, "detection")}.`;
  if (detection_progress !== null) return "Processing the recordings. Detections appear here as they are found.";
  if (!detection_count) return "The model detected no events in these recordings.";
  return undecided_count ? "No detection passes these filters." : "Every detection is decided. Now you can retrain.";
}

function renderFilters() {
  const labelOptions = [...app.state.classes, IRREGULAR].map((label) => new Option(label, label));
  findInput("[name=label]").replaceChildren(new Option("All", ""), ...labelOptions);
  const recordingOptions = app.recordings.map(({ name }, index) => new Option(name, String(index)));
  findInput("[name=recording]").replaceChildren(new Option("All", ""), ...recordingOptions);
  for (const [name, value] of Object.entries(filters)) findInput(`[name=${name}]`).value = value;
}

filterForm.onsubmit = (event) => event.preventDefault();
filterForm.onchange = () => {
  filters = Object.fromEntries([...new FormData(filterForm)].map(([name, value]) => [name, String(value)]));
  saveTabState("filters", filters);
  enqueueAction(() => reloadQueue());
};

/** @type {View} */
export const queueView = {
  async activate() {
    renderFilters();
    await reloadQueue(loadedModel === app.state.model ? detections[currentIndex - 1]?.index : undefined);
    loadedModel = app.state.model;
    refreshPrecision();
  },

  async refresh(changed) {
    const index = detections.findIndex(
      ({ recording, onset, label }) =>
        recording === changed?.recording && onset === changed.onset && label === changed.label,
    );
    if (!changed || index < 0) return reloadQueue(detections[currentIndex - 1]?.index);
    detections[index].assigned_label = changed.assigned_label;
    await fetchPage(cursor);
    await moveTo(index);
  },

  handlePoll(previousState) {
    const { state } = app;
    const decisionsChanged = state.undecided_count !== previousState.undecided_count;
    const progressChanged = state.detection_progress !== previousState.detection_progress;
    if (decisionsChanged) refreshPrecision();
    if (loadedModel !== state.model) return this.activate();
    if (state.detection_count !== previousState.detection_count) return mergeNewDetections();
    if (!detections[currentIndex] && (progressChanged || decisionsChanged)) render();
  },

  getCommands() {
    const detection = detections[currentIndex];
    const disabled = !detection;
    const backgroundName = detection?.label === IRREGULAR ? "Normal" : "Reject";
    const playDetection = () => togglePlayback(addContext(detection, PLAYBACK_CONTEXT_RATIO), plot);
    return [
      { keys: ["Space"], name: "Play", variant: "action", run: playDetection, disabled },
      { keys: ["a"], name: "Accept", variant: "primary", run: () => assignLabel(detection.label), disabled },
      ...createLabelCommands(assignLabel, { dialogName: "Relabel…", backgroundName, disabled }),
      {
        keys: ["ArrowLeft"],
        name: "Back",
        run: () => moveTo(currentIndex - 1),
        repeatable: true,
        disabled: !currentIndex,
      },
      { keys: ["ArrowRight"], name: "Skip", run: () => moveTo(currentIndex + 1), repeatable: true, disabled },
      { keys: ["p"], name: "Play in context", run: () => togglePlayback(plot.viewport, plot), disabled },
      { keys: ["c"], name: "Clear the decision", run: () => assignLabel(""), disabled: !detection?.assigned_label },
      { keys: ["f"], name: "Find more like this", run: () => showView("similar", detection), disabled },
      { keys: ["o"], name: "Open in the recording", run: () => showView("recording", detection), disabled },
      { keys: ["Enter"], name: "Start again", run: () => reloadQueue() },
    ];
  },
};
