// The panel beside the queue that shows each class's estimated precision.

/** @import { ClassPrecision, Estimate, Threshold } from "./api.js" */

import { getJson } from "./api.js";
import { createElement, findElement, findInput, showError } from "./dom.js";
import { formatPercent } from "./format.js";

const targetInput = findInput("#precision input");
let isLoading = false;
let isStale = false;

/** @param {Estimate} estimate */
function formatEstimate({ precision, lower_bound, upper_bound }) {
  return `${formatPercent(precision ?? 0)} (${Math.round(100 * lower_bound)}–${formatPercent(upper_bound)})`;
}

/** @param {Threshold | null} threshold */
function formatThreshold(threshold) {
  if (!threshold) return `No threshold for ${targetInput.value}% from this sample`;
  const score = Math.floor(threshold.score * 1e3) / 1e3;
  return `Scores from ${score}: ${formatEstimate(threshold.estimate)}, keeping ${formatPercent(threshold.retained_fraction)}`;
}

/** @param {ClassPrecision} classPrecision */
function createRow({ label, estimate, threshold }) {
  const heading = createElement("div", "", createElement("b", "truncate", label));
  const row = createElement("li", "", heading);
  if (estimate.sample_size) {
    heading.append(createElement("span", "", `${formatEstimate(estimate)} of ${estimate.sample_size}`));
    row.append(createElement("p", "muted", formatThreshold(threshold)));
  } else {
    heading.append(createElement("span", "muted", "no sample yet"));
  }
  return row;
}

/** Reloads the panel. Calls during a request are coalesced into one further request. */
export async function refreshPrecision() {
  isStale = true;
  while (isStale && !isLoading && targetInput.checkValidity()) {
    isLoading = true;
    isStale = false;
    /** @type {ClassPrecision[] | undefined} */
    const classes = await getJson("precision", { target: Number(targetInput.value) / 100 }).catch(showError);
    findElement("#precision ul").replaceChildren(...(classes ?? []).map(createRow));
    isLoading = false;
  }
}

targetInput.oninput = refreshPrecision;
