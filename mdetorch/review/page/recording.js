// The recording view: drawing, moving and deleting events, and marking regions as reviewed.

/** @import { Annotation, Interval } from "./api.js" */
/** @import { View } from "./app.js" */
/** @import { Command } from "./commands.js" */
/** @import { Shape } from "./timeline.js" */

import { BACKGROUND, getJson, REVIEWED } from "./api.js";
import { app, loadTabState, showView } from "./app.js";
import { enqueueAction } from "./commands.js";
import { createElement, findElement, renderList } from "./dom.js";
import {
  clamp,
  formatCount,
  formatDuration,
  formatFrequency,
  formatLabel,
  formatPercent,
  formatTime,
} from "./format.js";
import { saveChange, saveDecisions } from "./history.js";
import { createLabelCommands, showDialog } from "./labelling.js";
import { stopPlayback, togglePlayback } from "./player.js";
import { addContext } from "./plot.js";
import { bindPointer } from "./pointer.js";
import {
  getCurrentRecording,
  isSelected,
  loadShapes,
  plot,
  scrollViewport,
  selectShape,
  setViewport,
  timeline,
  zoomViewport,
} from "./timeline.js";

const INITIAL_VIEWPORT_SAMPLES = 250_000;
const CONTEXT_RATIO = 4; // context on each side of a span that another view opens, relative to its duration
const NUDGE_FRACTION = 0.01; // of the viewport
const PAGE_FRACTION = 0.8; // of the viewport
const LIST_RADIUS = 200; // recordings listed on each side of the current one

/**
 * @param {number} time
 * @returns {Shape}
 */
function createCursor(time) {
  return { onset: time, offset: time, label: "" };
}

/**
 * Clamps an interval to the recording, and rounds it to the six decimals of a label file.
 * @param {Interval} interval
 */
function normalizeInterval({ onset, offset }) {
  /** @param {number} time */
  const normalizeTime = (time) => Number(clamp(time, 0, getCurrentRecording().duration).toFixed(6));
  return { onset: normalizeTime(onset), offset: normalizeTime(offset) };
}

/**
 * @param {number} recording
 * @param {Interval} [interval] Defaults to the start of the recording.
 */
function openRecording(recording, interval) {
  const initialSeconds = INITIAL_VIEWPORT_SAMPLES / app.recordings[recording].sample_rate;
  const { onset, offset } = interval ?? { onset: 0, offset: initialSeconds };
  stopPlayback();
  timeline.selection = createCursor(onset);
  setViewport(onset, offset - onset, recording);
  renderRecordings();
}

function renderRecordings() {
  const { name, duration, sample_rate, reviewed_seconds, error } = getCurrentRecording();
  const reviewedAmount = reviewed_seconds ? formatDuration(reviewed_seconds) : "nothing";
  const details = [formatDuration(duration), formatFrequency(sample_rate), `${reviewedAmount} reviewed`];
  findElement("#recording h2").textContent = name;
  findElement("#recording .details").textContent = error ? "" : details.join(" · ");

  const firstIndex = Math.max(0, plot.viewport.recording - LIST_RADIUS);
  const entries = app.recordings.slice(firstIndex, firstIndex + 2 * LIST_RADIUS).map((recording, row) => ({
    name: recording.name,
    note: recording.error ? "unreadable" : formatPercent(Math.min(1, recording.reviewed_seconds / recording.duration)),
    className: recording.error ? "error" : "",
    isCurrent: firstIndex + row === plot.viewport.recording,
    onSelect: () => enqueueAction(() => openRecording(firstIndex + row)),
  }));
  renderList(findElement("#recording ol"), entries);
}

async function reloadLabels() {
  const [recordings] = await Promise.all([getJson("recordings"), loadShapes()]);
  app.recordings = recordings;
  renderRecordings();
}

/**
 * Resolves to whether the undecided detections in a new region are to be accepted, or to undefined to cancel.
 * @param {Interval} region
 */
async function promptForDetections({ onset, offset }) {
  const count = await getJson(`recordings/${plot.viewport.recording}/undecided-count`, { start: onset, stop: offset });
  if (!count) return false;
  const explanation = createElement("p", "", "In a reviewed region, training treats all unlabelled audio as normal.");
  const actions = createElement(
    "div",
    "actions row",
    createElement("button", { value: "accept" }, "Accept them"),
    createElement("button", { value: "reject" }, "They are normal"),
    createElement("button", { value: "" }, "Cancel"),
  );
  const returnValue = await showDialog(`${formatCount(count, "undecided detection")} here`, explanation, actions);
  return returnValue ? returnValue === "accept" : undefined;
}

/**
 * Replaces a saved event or region. Without `original` it creates one, and without `replacement` it deletes one.
 * @param {Annotation | undefined} original
 * @param {Annotation} [replacement]
 */
async function replaceAnnotation(original, replacement) {
  selectShape(original ? { ...original, saved: original } : timeline.selection);
  const acceptDetections = replacement?.label === REVIEWED && (await promptForDetections(replacement));
  if (acceptDetections === undefined) return;
  const { onset } = replacement ?? /** @type {Annotation} */ (original);
  const body = { original, replacement, accept_detections: acceptDetections };
  const label = await saveChange(`recordings/${plot.viewport.recording}/events`, body, (savedLabel) => {
    const subject = `${formatLabel(savedLabel || (original?.label ?? ""))} at ${formatTime(onset)}`;
    return { description: replacement ? subject : `${subject} deleted` };
  });
  const saved = replacement && { ...replacement, label };
  selectShape(saved ? { ...saved, saved } : createCursor(onset));
  await reloadLabels();
}

/**
 * Moves or resizes the selection. A selected detection is thereby accepted with its new times.
 * @param {Interval} requestedInterval
 */
async function setSelectionInterval(requestedInterval) {
  const { saved, label } = timeline.selection;
  const interval = normalizeInterval(requestedInterval);
  if (!label) selectShape({ ...interval, label }, { scrollIntoView: true });
  else if (interval.onset < interval.offset) await replaceAnnotation(saved, { ...interval, label });
}

/**
 * @param {number} moveSteps
 * @param {number} resizeSteps
 */
function nudgeSelection(moveSteps, resizeSteps) {
  const { onset, offset } = timeline.selection;
  const step = NUDGE_FRACTION * (plot.viewport.offset - plot.viewport.onset);
  const newOnset = clamp(onset + moveSteps * step, 0, getCurrentRecording().duration - (offset - onset));
  const newOffset = Math.max(newOnset, offset + newOnset - onset + resizeSteps * step);
  return setSelectionInterval({ onset: newOnset, offset: newOffset });
}

/** @param {string} label */
async function assignLabel(label) {
  const { saved, detection, onset, offset } = timeline.selection;
  if (!detection) return replaceAnnotation(saved?.label === REVIEWED ? undefined : saved, { onset, offset, label });
  await saveDecisions([detection], label);
  const annotation = { onset, offset, label: detection.assigned_label };
  selectShape({ ...annotation, saved: annotation });
  await reloadLabels();
}

/** @param {1 | -1} direction */
async function selectAdjacentShape(direction) {
  await loadShapes();
  const { shapes, selection } = timeline;
  const selectedIndex = shapes.findIndex(isSelected);
  const candidates = shapes.filter(({ onset }) => direction * (onset - selection.onset) >= 0);
  const nearest = candidates.at(direction > 0 ? 0 : -1);
  const adjacent = selectedIndex < 0 ? nearest : shapes[selectedIndex + direction];
  if (adjacent) selectShape(adjacent, { scrollIntoView: true });
}

/**
 * Scrolls by a page and moves the cursor into the viewport, so that shortcuts act on visible audio.
 * @param {1 | -1} direction
 */
function scrollPage(direction) {
  scrollViewport(direction * PAGE_FRACTION);
  selectShape(createCursor(plot.viewport.onset));
}

function isSelectionVisible() {
  const { onset } = timeline.selection;
  return onset >= plot.viewport.onset && onset < plot.viewport.offset;
}

/** @returns {Command[]} */
function getSelectionCommands() {
  const { viewport } = plot;
  const { saved, detection, onset, offset, label } = timeline.selection;
  const isEmpty = onset === offset;
  const disabled = Boolean(getCurrentRecording().error);
  const span = { recording: viewport.recording, onset, offset };
  const playbackSpan = isEmpty ? { ...viewport, onset: isSelectionVisible() ? onset : viewport.onset } : span;
  const region = { ...normalizeInterval(label || isEmpty ? viewport : span), label: REVIEWED };
  const deleteSelection = () => (saved ? replaceAnnotation(saved) : assignLabel(BACKGROUND));
  const repeatable = true;
  return [
    { keys: ["Space"], name: "Play", variant: "action", run: () => togglePlayback(playbackSpan, plot), disabled },
    {
      keys: ["v"],
      name: "Mark reviewed",
      variant: "primary",
      run: () => replaceAnnotation(undefined, region),
      disabled,
    },
    { keys: ["a"], name: "Accept", variant: "action", run: () => assignLabel(label), disabled: !detection },
    { keys: ["Delete", "Backspace"], name: "Delete", variant: "action", run: deleteSelection, disabled: !label },
    ...createLabelCommands(assignLabel, { dialogName: "Label…", backgroundName: "Normal", disabled: isEmpty }),
    { keys: ["ArrowLeft"], name: "Earlier", run: () => nudgeSelection(-1, 0), repeatable, disabled },
    { keys: ["ArrowRight"], name: "Later", run: () => nudgeSelection(1, 0), repeatable, disabled },
    { keys: ["Shift+ArrowLeft"], name: "Shorter", run: () => nudgeSelection(0, -1), repeatable, disabled },
    { keys: ["Shift+ArrowRight"], name: "Longer", run: () => nudgeSelection(0, 1), repeatable, disabled },
    { keys: ["ArrowUp"], name: "Previous event", run: () => selectAdjacentShape(-1), repeatable, disabled },
    { keys: ["ArrowDown"], name: "Next event", run: () => selectAdjacentShape(1), repeatable, disabled },
    { keys: ["Escape"], name: "Deselect", run: () => selectShape(createCursor(offset)), disabled: isEmpty },
    { keys: ["f"], name: "Find more like this", run: () => showView("similar", span), disabled: isEmpty },
  ];
}

/** @returns {Command[]} */
function getNavigationCommands() {
  const { recording } = plot.viewport;
  const disabled = Boolean(getCurrentRecording().error);
  const anchor = isSelectionVisible() ? timeline.selection : plot.viewport;
  const anchorTime = (anchor.onset + anchor.offset) / 2;
  const isLast = recording === app.recordings.length - 1;
  return [
    { keys: ["k", "PageUp"], name: "Scroll back", run: () => scrollPage(-1), repeatable: true, disabled },
    { keys: ["j", "PageDown"], name: "Scroll on", run: () => scrollPage(1), repeatable: true, disabled },
    { keys: ["+", "="], name: "Zoom in", run: () => zoomViewport(0.5, anchorTime), disabled },
    { keys: ["-"], name: "Out", run: () => zoomViewport(2, anchorTime), disabled },
    { keys: ["0"], name: "All", run: () => setViewport(0, Infinity), disabled },
    { keys: [","], name: "Previous recording", run: () => openRecording(recording - 1), disabled: !recording },
    { keys: ["."], name: "Next recording", run: () => openRecording(recording + 1), disabled: isLast },
  ];
}

bindPointer(plot, {
  onPress(target, time) {
    const shape = timeline.shapeByElement.get(target.closest(".box") ?? target) ?? createCursor(time);
    selectShape(shape);
    return shape;
  },
  onDrag: (interval) => selectShape({ ...timeline.selection, ...interval }),
  onRelease: (interval) => enqueueAction(() => interval && setSelectionInterval(interval)),
  onZoom: zoomViewport,
  onScroll: scrollViewport,
});

/** @type {View} */
export const recordingView = {
  async activate(span) {
    const viewport = span ? addContext(span, CONTEXT_RATIO) : loadTabState("viewport");
    const firstReadableIndex = app.recordings.findIndex(({ error }) => !error);
    openRecording(viewport?.recording ?? Math.max(0, firstReadableIndex), viewport);
    await reloadLabels();
    if (!span) return;
    const { onset, offset } = span;
    const matchingShape = timeline.shapes.find((shape) => shape.onset === onset && shape.offset === offset);
    selectShape(matchingShape ?? { onset, offset, label: "" });
  },

  async refresh() {
    selectShape(createCursor(timeline.selection.onset));
    await reloadLabels();
  },

  async handlePoll(previousState) {
    if (app.state.undecided_count !== previousState.undecided_count) await loadShapes();
  },

  getCommands: () => [...getSelectionCommands(), ...getNavigationCommands()],
};
