// A spectrogram with axes and event boxes, and the cache of its images.

/** @import { Annotation, Interval, Span } from "./api.js" */

import { BACKGROUND, buildUrl, IGNORE, IRREGULAR, sendRequest } from "./api.js";
import { app } from "./app.js";
import { createElement, findInput } from "./dom.js";
import { clamp, formatFrequency, formatTime } from "./format.js";

const IMAGE_CACHE_SIZE = 16;
const CLASS_HUES = [170, 215, 95, 280, 0, 135, 320, 190]; // yellow is reserved for `irregular`
const RETRY_DELAY_MS = 500;
const REVOKE_DELAY_MS = 5000;
const MIN_BANDWIDTH_HZ = 25;
const MAX_PLACEHOLDER_SCALE = 1000;
const TIME_TICK_SPACING_PIXELS = 100;
const LARGE_TIME_STEPS = [15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200];
const FREQUENCY_TICK_COUNT = 8;

/** @type {Map<string, Promise<{objectUrl: string, isComplete: boolean}>>} By request URL, oldest first. */
const imageCache = new Map();

/**
 * Extends `span` on both sides, within its recording.
 * @param {Span} span
 * @param {number} ratio The margin relative to the span's duration, which is raised if short and capped at 10 s.
 * @returns {Span}
 */
export function addContext({ recording, onset, offset }, ratio) {
  const seconds = offset - onset;
  const margin = clamp(ratio * seconds, ratio * Math.min(0.5, 3 * seconds), ratio * 10);
  const { duration } = app.recordings[recording];
  return { recording, onset: Math.max(0, onset - margin), offset: Math.min(duration, offset + margin) };
}

/**
 * Returns the top of the frequency axis. All views but the recording view are limited to the model's range.
 * @param {number} recording
 */
function getMaxHz(recording) {
  const nyquistHz = app.recordings[recording].sample_rate / 2;
  const modelMaxHz = app.state.model_max_hz ?? nyquistHz;
  const fullRangeHz = app.viewName === "recording" ? nyquistHz : Math.min(nyquistHz, modelMaxHz);
  const divisor = Number(findInput("#frequency-range").value);
  return Math.max(MIN_BANDWIDTH_HZ, Math.round(fullRangeHz / divisor));
}

/**
 * @param {Span} span
 * @param {number} width In pixels.
 */
export function buildSpectrogramUrl({ recording, onset, offset }, width) {
  const query = { start: onset, stop: offset, max_hz: getMaxHz(recording), width };
  return buildUrl(`recordings/${recording}/spectrogram`, query);
}

/** @param {string} url */
function getCachedImage(url) {
  const image = imageCache.get(url) ?? fetchImage(url);
  image.catch(() => evictImage(url));
  imageCache.set(url, image);
  if (imageCache.size > IMAGE_CACHE_SIZE) {
    const [oldestUrl] = imageCache.keys();
    evictImage(oldestUrl);
  }
  return image;
}

/** @param {string} url */
async function fetchImage(url) {
  const response = await sendRequest(url);
  const isComplete = response.headers.get("X-Complete") === "1";
  if (!isComplete) evictImage(url);
  return { objectUrl: URL.createObjectURL(await response.blob()), isComplete };
}

/**
 * Removes an image from the cache. Its object URL is revoked after a delay, because a plot may still be decoding it.
 * @param {string} url
 */
function evictImage(url) {
  imageCache.get(url)?.then(
    ({ objectUrl }) => setTimeout(() => URL.revokeObjectURL(objectUrl), REVOKE_DELAY_MS),
    () => {},
  );
  imageCache.delete(url);
}

/**
 * Sets the element's `left` and `width` so that it covers `interval` within `viewport`.
 * @param {HTMLElement} element
 * @param {Interval} interval
 * @param {Interval} viewport
 */
function positionElement(element, { onset, offset }, viewport) {
  const percentPerSecond = 100 / (viewport.offset - viewport.onset);
  element.style.left = `${(onset - viewport.onset) * percentPerSecond}%`;
  element.style.width = `${(offset - onset) * percentPerSecond}%`;
}

/**
 * @param {Annotation} annotation
 * @param {Span} viewport
 */
export function createBox({ onset, offset, label }, viewport) {
  const box = createElement("div", "box");
  box.classList.toggle("irregular", label === IRREGULAR);
  box.classList.toggle("neutral", [BACKGROUND, IGNORE, ""].includes(label));
  if (label) box.append(createElement("b", "", label));
  const classIndex = app.state.classes.indexOf(label);
  if (classIndex >= 0) box.style.setProperty("--hue", String(CLASS_HUES[classIndex % CLASS_HUES.length]));

  // Clip the box outside the viewport, because browsers limit the size of an element.
  const viewportSeconds = viewport.offset - viewport.onset;
  const clippedOnset = Math.max(onset, viewport.onset - viewportSeconds / 100);
  const clippedOffset = Math.min(offset, viewport.offset + viewportSeconds);
  positionElement(box, { onset: clippedOnset, offset: clippedOffset }, viewport);
  return box;
}

/**
 * Returns about `count` round values from `min` to `max`, and their step.
 * @param {number} min
 * @param {number} max
 * @param {number} count
 * @param {number[]} largeSteps Preferred to decimal steps if the step exceeds 10.
 */
function computeTicks(min, max, count, largeSteps = []) {
  const minStep = (max - min) / count;
  const decimalSteps = [1, 2, 5, 10].map((factor) => factor * 10 ** Math.floor(Math.log10(minStep)));
  const candidates = minStep > 10 ? [...largeSteps, ...decimalSteps] : decimalSteps;
  const step = candidates.find((candidate) => candidate >= minStep) ?? minStep;
  const firstMultiple = Math.ceil(min / step);
  const length = Math.floor(max / step) - firstMultiple + 1;
  return { step, values: Array.from({ length }, (_, index) => (firstMultiple + index) * step) };
}

export class SpectrogramPlot {
  image = createElement("img", { alt: "Spectrogram" });
  errorMessage = createElement("p", { className: "load-error", hidden: true });
  boxLayer = createElement("div");
  area = createElement("div", "plot", this.image, this.errorMessage, this.boxLayer);
  timeAxis = createElement("div", "axis time-axis");
  frequencyAxis = createElement("div", "axis frequency-axis");
  /** @type {Span} */
  viewport = { recording: 0, onset: 0, offset: 1 };
  /** @type {Span | undefined} The span of `image`; undefined before the first load and after a failed one. */
  imageSpan;
  isLoading = false;

  /** @param {HTMLElement} figure */
  constructor(figure) {
    figure.append(this.area, this.timeAxis, this.frequencyAxis);
  }

  /**
   * Shows `viewport`. The previous image is repositioned as a placeholder until the new one has loaded.
   * @param {Span} viewport
   */
  setViewport(viewport) {
    this.viewport = viewport;
    this.positionImage();
    this.renderTimeAxis();
    this.renderFrequencyAxis();
    if (!this.isLoading) this.loadImage();
  }

  /** @param {Span} viewport */
  prefetchImage(viewport) {
    getCachedImage(this.buildImageUrl(viewport));
  }

  /** @param {Span} viewport */
  buildImageUrl(viewport) {
    return buildSpectrogramUrl(viewport, clamp(this.area.clientWidth, 200, 4096));
  }

  renderTimeAxis() {
    const { onset, offset } = this.viewport;
    const tickCount = this.area.clientWidth / TIME_TICK_SPACING_PIXELS;
    const { step, values } = computeTicks(onset, offset, tickCount, LARGE_TIME_STEPS);
    const decimals = clamp(-Math.floor(Math.log10(step)), 0, 6);
    const ticks = values.map((time) => {
      const tick = createElement("span", "", formatTime(time, decimals));
      tick.style.left = `${(100 * (time - onset)) / (offset - onset)}%`;
      return tick;
    });
    this.timeAxis.replaceChildren(...ticks);
  }

  renderFrequencyAxis() {
    const maxHz = getMaxHz(this.viewport.recording);
    const ticks = computeTicks(0, maxHz, FREQUENCY_TICK_COUNT).values.map((hz) => {
      const tick = createElement("span", "", formatFrequency(hz));
      tick.style.bottom = `${(100 * hz) / maxHz}%`;
      return tick;
    });
    this.frequencyAxis.replaceChildren(...ticks);
  }

  /** Loads images, one request at a time, until the image is complete and matches the viewport. */
  async loadImage() {
    const { viewport } = this;
    const url = this.buildImageUrl(viewport);
    this.isLoading = true;
    this.area.ariaBusy = "true";
    let needsRetry = false;
    try {
      const { objectUrl, isComplete } = await getCachedImage(url);
      const image = createElement("img", { alt: "Spectrogram", src: objectUrl });
      await image.decode();
      this.image.replaceWith(image);
      this.image = image;
      this.imageSpan = viewport;
      this.errorMessage.hidden = true;
      needsRetry = !isComplete;
    } catch (error) {
      this.imageSpan = undefined;
      this.errorMessage.hidden = false;
      this.errorMessage.textContent = /** @type {Error} */ (error).message;
    }
    this.positionImage();
    this.isLoading = false;
    if (this.viewport !== viewport) {
      this.loadImage();
    } else if (needsRetry) {
      setTimeout(() => {
        if (!this.isLoading) this.loadImage();
      }, RETRY_DELAY_MS);
    } else {
      this.area.ariaBusy = "false";
    }
  }

  positionImage() {
    const { imageSpan, viewport } = this;
    if (imageSpan?.recording !== viewport.recording) {
      this.image.hidden = true;
      return;
    }
    const scale = (imageSpan.offset - imageSpan.onset) / (viewport.offset - viewport.onset);
    this.image.hidden = scale > MAX_PLACEHOLDER_SCALE;
    positionElement(this.image, imageSpan, viewport);
  }
}
