// Audio playback of a span, with a playhead over its spectrogram.

/** @import { Span } from "./api.js" */

import { buildUrl, sendRequest } from "./api.js";
import { createElement, findElement, findInput, showError } from "./dom.js";

/** @typedef {{area: HTMLElement, viewport: Span}} PlayheadTarget */

const audio = createElement("audio");
const playhead = createElement("div", "playhead");
let latestRequestId = 0;

export function stopPlayback() {
  latestRequestId += 1;
  audio.pause();
  playhead.remove();
  findElement("#playback-status").textContent = "";
}

/**
 * @param {Span} span
 * @param {PlayheadTarget} target
 */
export function togglePlayback(span, target) {
  if (audio.paused) playSpan(span, target).catch(showError);
  else stopPlayback();
}

/**
 * Stops playback, and plays `span` if the autoplay checkbox is checked.
 * @param {Span} span
 * @param {PlayheadTarget} target
 */
export function startAutoplay(span, target) {
  stopPlayback();
  if (findInput("#autoplay").checked) togglePlayback(span, target);
}

/**
 * @param {Span} span
 * @param {PlayheadTarget} target
 */
async function playSpan(span, target) {
  latestRequestId += 1;
  const requestId = latestRequestId;
  const isSuperseded = () => requestId !== latestRequestId;

  const query = { start: span.onset, stop: span.offset, speed: findInput("#speed").value };
  const response = await sendRequest(buildUrl(`recordings/${span.recording}/audio`, query));
  const speed = Number(response.headers.get("X-Speed"));
  const blob = await response.blob();
  if (isSuperseded()) return;
  URL.revokeObjectURL(audio.src);
  audio.src = URL.createObjectURL(blob);
  await audio.play().catch((error) => {
    if (!isSuperseded()) throw error;
  });
  if (isSuperseded()) return;

  findElement("#playback-status").textContent = formatPlaybackStatus(speed);
  target.area.append(playhead);
  const updatePlayhead = () => {
    if (isSuperseded()) return;
    if (audio.paused) return stopPlayback();
    const { onset, offset } = target.viewport;
    const time = span.onset + audio.currentTime * speed;
    playhead.style.left = `${(100 * (time - onset)) / (offset - onset)}%`;
    requestAnimationFrame(updatePlayhead);
  };
  updatePlayhead();
}

/** @param {number} speed */
function formatPlaybackStatus(speed) {
  if (speed < 1) return `Playing, ${Math.round(1 / speed)}× slower`;
  return speed > 1 ? `Playing, ${speed}× faster` : "Playing";
}
