// The recording view's viewport, the shapes in it, and the selection.

/** @import { Annotation, Detection, Timeline } from "./api.js" */

import { getJson, REVIEWED } from "./api.js";
import { app, saveTabState } from "./app.js";
import { createElement, findElement, findInput, showError } from "./dom.js";
import { clamp, formatDuration, formatLabel, formatTime } from "./format.js";
import { createBox, SpectrogramPlot } from "./plot.js";

/**
 * A box on the timeline: a `saved` annotation, an undecided `detection`, or, with neither, a time selection.
 * A time selection of zero duration is the cursor.
 * @typedef {Annotation & {saved?: Annotation, detection?: Detection}} Shape
 */

const MIN_VIEWPORT_SAMPLES = 256;
const NARROW_FRACTION = 0.015; // of the viewport; a narrower event gets a marker, because a box would hide it

export const plot = new SpectrogramPlot(findElement("#recording .figure"));
const scrollbar = findInput("#scrollbar");

export const timeline = {
  /** @type {Shape[]} Sorted by onset. */
  shapes: [],
  /** @type {Shape} */
  selection: { onset: 0, offset: 0, label: "" },
  /** @type {WeakMap<Element, Shape>} */
  shapeByElement: new WeakMap(),
  isSubsampled: false,
};
let isSyncing = false;
let latestRequestId = 0;

export function getCurrentRecording() {
  return app.recordings[plot.viewport.recording];
}

/**
 * Shows `seconds` of a recording from `onset`, clamped to the recording.
 * @param {number} onset
 */
export function setViewport(
  onset,
  seconds = plot.viewport.offset - plot.viewport.onset,
  recording = plot.viewport.recording,
) {
  const { duration, sample_rate } = app.recordings[recording];
  const width = duration ? Math.min(duration, Math.max(seconds, MIN_VIEWPORT_SAMPLES / sample_rate)) : 1;
  const start = clamp(onset, 0, duration - width);
  if (recording !== plot.viewport.recording) timeline.shapes = [];
  plot.setViewport({ recording, onset: start, offset: start + width });
  saveTabState("viewport", plot.viewport);
  Object.assign(scrollbar, { max: Math.max(0, duration - width), value: start, disabled: width >= duration });
  render();
  syncShapes();
}

/**
 * @param {number} factor Multiplies the viewport's duration.
 * @param {number} anchorTime The time that keeps its position on the screen.
 */
export function zoomViewport(factor, anchorTime) {
  const { onset, offset } = plot.viewport;
  const seconds = Math.max(factor * (offset - onset), MIN_VIEWPORT_SAMPLES / getCurrentRecording().sample_rate);
  setViewport(anchorTime - ((anchorTime - onset) * seconds) / (offset - onset), seconds);
}

/** @param {number} fraction Of the viewport's duration. */
export function scrollViewport(fraction) {
  const { onset, offset } = plot.viewport;
  setViewport(onset + fraction * (offset - onset));
}

/** Loads shapes, one request at a time, until they match the viewport. */
async function syncShapes() {
  if (isSyncing) return;
  isSyncing = true;
  let loadedViewport;
  while (loadedViewport !== plot.viewport) {
    loadedViewport = plot.viewport;
    await loadShapes().catch(showError);
  }
  isSyncing = false;
}

export async function loadShapes() {
  const { recording, onset, offset } = plot.viewport;
  latestRequestId += 1;
  const requestId = latestRequestId;
  /** @type {Timeline} */
  const response = await getJson(`recordings/${recording}/timeline`, { start: onset, stop: offset });
  if (requestId !== latestRequestId || recording !== plot.viewport.recording) return;
  const annotations = [...response.regions, ...response.events].map((saved) => ({ ...saved, saved }));
  const detections = response.detections.map((detection) => ({ ...detection, detection }));
  timeline.shapes = [...annotations, ...detections].sort((first, second) => first.onset - second.onset);
  timeline.isSubsampled = response.is_subsampled;
  render();
}

/**
 * Compares stored times, so that a shape stays selected while it is dragged and after a reload of the shapes.
 * @param {Shape} shape
 */
export function isSelected(shape) {
  const stored = shape.saved ?? shape.detection;
  const selected = timeline.selection.saved ?? timeline.selection.detection;
  return stored?.onset === selected?.onset && stored?.offset === selected?.offset && stored?.label === selected?.label;
}

/** @param {Shape} shape */
export function selectShape(shape, { scrollIntoView = false } = {}) {
  timeline.selection = shape;
  const { onset, offset } = plot.viewport;
  if (scrollIntoView && (shape.offset < onset || shape.onset > offset)) setViewport(shape.onset - (offset - onset) / 4);
  else render();
}

function render() {
  const { selection, shapes, isSubsampled } = timeline;
  const { viewport } = plot;
  const unselectedShapes = shapes.filter((shape) => !isSelected(shape));
  const boxes = [...unselectedShapes, selection]
    .filter(({ onset, offset }) => offset >= viewport.onset && onset <= viewport.offset)
    .map(createShapeBox);
  plot.boxLayer.replaceChildren(...boxes);
  const hint = isSubsampled ? " Zoom in to see every event." : "";
  findElement("#selection").textContent = describeShape(selection) + hint;
}

/** @param {Shape} shape */
function createShapeBox(shape) {
  const { viewport } = plot;
  const box = createBox(shape, viewport);
  box.classList.toggle("undecided", Boolean(shape.detection) || shape.is_reviewed === false);
  box.classList.toggle("region", shape.label === REVIEWED);
  box.classList.toggle("selected", shape === timeline.selection);
  box.classList.toggle("narrow", shape.offset - shape.onset < NARROW_FRACTION * (viewport.offset - viewport.onset));
  for (const edge of ["onset", "offset"]) {
    const resizeHandle = createElement("i");
    resizeHandle.dataset.edge = edge;
    box.append(resizeHandle);
  }
  timeline.shapeByElement.set(box, shape);
  return box;
}

/** @param {Shape} shape */
function describeShape({ onset, offset, label, detection, is_reviewed }) {
  const start = formatTime(onset, 3);
  if (onset === offset) return `Cursor at ${start}. Drag over a sound, or press Shift and →, to select it.`;
  let name = label ? formatLabel(label) : "Selected";
  if (detection) name = `${label}, undecided`;
  const warning = is_reviewed === false ? " It is outside the reviewed time, so training ignores it." : "";
  return `${name}: ${start} to ${formatTime(offset, 3)} (${formatDuration(offset - onset)}).${warning}`;
}

scrollbar.oninput = () => setViewport(Number(scrollbar.value));
