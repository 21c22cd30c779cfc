// The HTTP client, and the types of the server's responses. Times are in seconds.

/**
 * @typedef {{onset: number, offset: number}} Interval
 * @typedef {Interval & {recording: number}} Span `recording` is an index into the list of recordings.
 * @typedef {Interval & {label: string, is_reviewed?: boolean}} Annotation A saved event or reviewed region.
 *
 * @typedef {object} DetectionFields
 * @property {string} label The model's label; "" for a search hit that matches no detection.
 * @property {string} assigned_label The user's label; "" while undecided.
 * @property {number} score
 * @property {number} novelty
 * @property {string} reason
 * @property {number} [index] The row in the server's detection table; set in the queue.
 * @property {number} [distance] The embedding distance from the query; set for a search hit.
 * @typedef {Span & DetectionFields} Detection
 *
 * @typedef {{name: string, duration: number, sample_rate: number, error: string, reviewed_seconds: number}} Recording
 * @typedef {{regions: Annotation[], events: Annotation[], detections: Detection[], is_subsampled: boolean}} Timeline
 * @typedef {{detections: Detection[], total_count: number}} QueuePage
 * @typedef {{hits: Detection[], progress: number | null, errors: string[]}} SearchResult
 * @typedef {{change_id: string, label: string}} SaveResult
 *
 * @typedef {{sample_size: number, precision: number | null, lower_bound: number, upper_bound: number}} Estimate
 * @typedef {{score: number, retained_fraction: number, estimate: Estimate}} Threshold
 * @typedef {{label: string, estimate: Estimate, threshold: Threshold | null}} ClassPrecision
 *
 * @typedef {{precision: number | null, recall: number | null}} ClassMetrics
 * @typedef {{frame_error: number | null, seconds: number, classes: Record<string, ClassMetrics>}} Metrics
 * @typedef {{recording_name: string, baseline_label: string, predicted_label: string, outcome: string}} Outcome
 *
 * @typedef {object} TrainingResult
 * @property {string} model
 * @property {string | null} baseline_model
 * @property {Metrics} metrics
 * @property {Metrics | null} baseline_metrics
 * @property {{fixed: number, regressed: number, still_wrong: number, still_correct: number}} outcome_counts
 * @property {(Annotation & Outcome)[]} events
 *
 * @typedef {object} TrainingStatus
 * @property {"idle" | "running" | "done" | "failed"} state
 * @property {string} stage
 * @property {number | null} progress The completed fraction of the stage, if known.
 * @property {string} error
 * @property {TrainingResult | null} result
 *
 * @typedef {object} ServerState
 * @property {string} audio_name
 * @property {string | null} model The active model.
 * @property {string[]} models
 * @property {string | null} base_model The model that retraining fine-tunes.
 * @property {number | null} model_max_hz The upper edge of the active model's filterbank.
 * @property {string[]} classes
 * @property {number | null} detection_progress The processed fraction of the audio; null unless detection is running.
 * @property {number} detection_count
 * @property {number} undecided_count
 * @property {number} undecided_irregular_count
 * @property {string[]} problems
 * @property {TrainingStatus} training
 *
 * @typedef {Record<string, string | number | undefined>} Query
 */

export const IRREGULAR = "irregular";
export const BACKGROUND = "background";
export const IGNORE = "ignore";
export const REVIEWED = "reviewed";
export const RESERVED_LABELS = [IRREGULAR, BACKGROUND, IGNORE, REVIEWED];

export class ApiError extends Error {
  /**
   * @param {string} message
   * @param {boolean} isConflict Whether another tab or program changed the labels.
   */
  constructor(message, isConflict = false) {
    super(message);
    this.isConflict = isConflict;
  }
}

/**
 * @param {string} path
 * @param {Query} query Parameters that are undefined or "" are omitted.
 */
export function buildUrl(path, query = {}) {
  const parameters = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) {
    if (value !== undefined && value !== "") parameters.set(name, String(value));
  }
  return `api/${path}?${parameters}`;
}

/**
 * Returns the response, or throws an ApiError if the request fails.
 * @param {string} url
 * @param {RequestInit} [options]
 */
export async function sendRequest(url, options) {
  const response = await fetch(url, options).catch(() => undefined);
  if (!response || response.status === 403) {
    throw new ApiError("The review server has stopped. Saved labels are intact: run mdetorch review to continue.");
  }
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  const fallback = `The request failed with HTTP status ${response.status}. See the server's terminal for details.`;
  throw new ApiError(body.message ?? body.detail?.[0]?.msg ?? fallback, response.status === 409);
}

/**
 * @param {string} path
 * @param {Query} [query]
 */
export async function getJson(path, query) {
  const response = await sendRequest(buildUrl(path, query));
  return response.json();
}

/**
 * @param {string} path
 * @param {unknown} [body]
 */
export async function postJson(path, body = {}) {
  const headers = { "Content-Type": "application/json" };
  const response = await sendRequest(buildUrl(path), { method: "POST", headers, body: JSON.stringify(body) });
  return response.json();
}
