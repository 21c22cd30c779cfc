// Pointer and wheel input on a recording's spectrogram: drawing, moving, resizing, zooming and scrolling.

/** @import { Interval } from "./api.js" */
/** @import { SpectrogramPlot } from "./plot.js" */

import { clamp } from "./format.js";

/**
 * @typedef {object} PointerHandlers
 * @property {(target: HTMLElement, time: number) => Interval} onPress Selects the target and returns its interval.
 * @property {(interval: Interval) => void} onDrag
 * @property {(interval?: Interval) => void} onRelease `interval` is undefined after a click without a drag.
 * @property {(factor: number, anchorTime: number) => void} onZoom
 * @property {(fraction: number) => void} onScroll
 */

const DRAG_THRESHOLD_PIXELS = 3;
const WHEEL_PIXELS_PER_DOUBLING = 200;

/**
 * With Shift held, a drag starts a new selection even over an event.
 * @param {SpectrogramPlot} plot
 * @param {PointerHandlers} handlers
 */
export function bindPointer(plot, handlers) {
  const { area } = plot;
  /** @param {MouseEvent} event */
  const getTime = (event) => {
    const { left, width } = area.getBoundingClientRect();
    const { onset, offset } = plot.viewport;
    return onset + clamp((event.clientX - left) / width, 0, 1) * (offset - onset);
  };

  area.onpointerdown = (downEvent) => {
    if (downEvent.button !== 0) return;
    const target = downEvent.shiftKey ? area : /** @type {HTMLElement} */ (downEvent.target);
    const pressTime = getTime(downEvent);
    const { edge } = target.dataset;
    const { onset, offset } = handlers.onPress(target, pressTime);
    const movesOnset = edge !== "offset" && onset !== offset;
    const movesOffset = edge !== "onset";
    /** @type {Interval | undefined} */
    let draggedInterval;
    area.setPointerCapture(downEvent.pointerId);
    area.onpointermove = (moveEvent) => {
      if (!draggedInterval && Math.abs(moveEvent.clientX - downEvent.clientX) < DRAG_THRESHOLD_PIXELS) return;
      const delta = getTime(moveEvent) - pressTime;
      const edges = [movesOnset ? onset + delta : onset, movesOffset ? offset + delta : offset];
      draggedInterval = { onset: Math.min(...edges), offset: Math.max(...edges) };
      handlers.onDrag(draggedInterval);
    };
    area.onlostpointercapture = () => {
      area.onpointermove = null;
      handlers.onRelease(draggedInterval);
    };
  };

  /** @param {WheelEvent} event */
  const handleWheel = (event) => {
    event.preventDefault();
    const isHorizontal = event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY);
    if (isHorizontal) handlers.onScroll((event.deltaX || event.deltaY) / area.clientWidth);
    else handlers.onZoom(2 ** (event.deltaY / WHEEL_PIXELS_PER_DOUBLING), getTime(event));
  };
  area.addEventListener("wheel", handleWheel, { passive: false });
}
