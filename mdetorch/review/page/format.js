// Formatting of numbers and labels for display, and `clamp`.

import { BACKGROUND } from "./api.js";

/**
 * Returns a time such as "2:03.50" or "1:02:03.50".
 * @param {number} time In seconds.
 */
export function formatTime(time, decimals = 2) {
  const [integerDigits, fractionDigits] = time.toFixed(decimals).split(".");
  const totalSeconds = Number(integerDigits);
  const hours = Math.floor(totalSeconds / 3600);
  const minutes = Math.floor(totalSeconds / 60) % 60;
  const seconds = totalSeconds % 60;
  const fields = hours ? [hours, minutes, seconds] : [minutes, seconds];
  const text = fields.map((field, index) => String(field).padStart(index ? 2 : 1, "0")).join(":");
  return fractionDigits ? `${text}.${fractionDigits}` : text;
}

/** @param {number} seconds */
export function formatDuration(seconds) {
  if (seconds >= 60) return formatTime(seconds, 0);
  return seconds < 1 ? `${roundSignificant(seconds * 1000)} ms` : `${roundSignificant(seconds)} s`;
}

/** @param {number} hz */
export function formatFrequency(hz) {
  return hz < 1000 ? `${roundSignificant(hz)} Hz` : `${roundSignificant(hz / 1000)} kHz`;
}

/** @param {number} fraction */
export function formatPercent(fraction) {
  return `${Math.round(100 * fraction)}%`;
}

/** @param {number} value */
export function formatInteger(value) {
  return value.toLocaleString("en");
}

/**
 * @param {number} count
 * @param {string} noun In the singular.
 */
export function formatCount(count, noun) {
  return `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {string} label */
export function formatLabel(label) {
  return label === BACKGROUND ? "normal" : label || "undecided";
}

/**
 * Limits `value` to a range. `min` takes precedence if it exceeds `max`.
 * @param {number} value
 * @param {number} min
 * @param {number} max
 */
export function clamp(value, min, max) {
  return Math.max(min, Math.min(max, value));
}

/** @param {number} value */
function roundSignificant(value) {
  return Number(value.toPrecision(3));
}
