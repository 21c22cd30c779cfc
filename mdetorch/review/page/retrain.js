// The retraining view: training progress, the comparison with the baseline model, and the choice of model.

/** @import { Metrics, TrainingResult } from "./api.js" */
/** @import { View } from "./app.js" */

import { getJson, postJson } from "./api.js";
import { app, showView } from "./app.js";
import { enqueueAction } from "./commands.js";
import { createButton, createElement, findElement, renderList } from "./dom.js";
import { formatCount, formatDuration, formatLabel, formatTime } from "./format.js";

let renderedJson = "";

/**
 * @param {string} path
 * @param {unknown} [body]
 */
async function postAndRender(path, body) {
  await postJson(path, body);
  app.state = await getJson("state");
  render();
}

/** @param {string} model */
function setModel(model) {
  return postAndRender("model", { model });
}

/**
 * @param {string[]} headings
 * @param {(Node | string)[][]} rows
 */
function createTable(headings, rows) {
  const header = createElement("tr", "", ...headings.map((heading) => createElement("th", "", heading)));
  const body = rows.map((cells) => createElement("tr", "", ...cells.map((cell) => createElement("td", "", cell))));
  return createElement("table", "", header, ...body);
}

/**
 * Returns a percentage for the baseline, if there is one, and for the new model: "12.0% → 3.5%".
 * @param {TrainingResult} result
 * @param {(metrics: Metrics) => number | null | undefined} getValue
 */
function formatMetricChange({ baseline_metrics, metrics }, getValue) {
  const values = baseline_metrics ? [getValue(baseline_metrics), getValue(metrics)] : [getValue(metrics)];
  return values.map((value) => value?.toFixed(1).concat("%") ?? "–").join(" → ");
}

/** @param {TrainingResult} result */
function createSummary(result) {
  const summary = createElement("div", "metrics");
  /**
   * @param {string} name
   * @param {string | number} value
   */
  const addTile = (name, value) => {
    summary.append(createElement("div", "", createElement("strong", "", String(value)), name));
  };
  const frameError = formatMetricChange(result, (metrics) => metrics.frame_error);
  const { fixed, regressed, still_wrong } = result.outcome_counts;
  addTile("frame error", frameError);
  if (result.baseline_metrics) {
    addTile("events fixed", fixed);
    addTile("newly wrong", regressed);
    addTile("still wrong", still_wrong);
  } else {
    addTile("events correct", fixed);
    addTile("wrong", still_wrong);
  }
  return summary;
}

/** @param {TrainingResult} result */
function createClassTable(result) {
  const labels = Object.keys({ ...result.metrics.classes, ...result.baseline_metrics?.classes });
  const rows = labels.map((label) => [
    formatLabel(label),
    formatMetricChange(result, ({ classes }) => classes[label]?.precision),
    formatMetricChange(result, ({ classes }) => classes[label]?.recall),
  ]);
  return createTable(["Class, by time", "Precision", "Recall"], rows);
}

/** @param {TrainingResult} result */
function createEventTable({ events, baseline_metrics }) {
  const rows = events.map(({ recording_name, onset, offset, label, baseline_label, predicted_label, outcome }) => {
    const recording = app.recordings.findIndex(({ name }) => name === recording_name);
    const openEvent = () => enqueueAction(() => showView("recording", { recording, onset, offset }));
    const link = createButton(openEvent, `${recording_name} at ${formatTime(onset)}`);
    link.disabled = recording < 0;
    return [
      link,
      formatLabel(label),
      baseline_metrics ? formatLabel(baseline_label) : "–",
      createElement("span", outcome === "fixed" ? "success" : "error", formatLabel(predicted_label)),
    ];
  });
  return createTable(["Event", "Your label", "Before", "Now"], rows);
}

/** @param {TrainingResult} result */
function createComparison(result) {
  const { model, baseline_model, metrics, events } = result;
  const caveat =
    `Measured on the ${formatDuration(metrics.seconds)} that you reviewed. ` +
    "The new model was trained on that audio, so expect worse results elsewhere.";
  const elements = [
    createElement("h3", "", baseline_model ? `${model}, against ${baseline_model}` : model),
    createElement("p", "muted", caveat),
    createSummary(result),
    createClassTable(result),
  ];
  if (events.length) elements.push(createEventTable(result));
  return elements;
}

function renderTrainingDescription() {
  const { base_model } = app.state;
  const reviewedSeconds = app.recordings.map((recording) => recording.reviewed_seconds).filter(Boolean);
  const totalSeconds = reviewedSeconds.reduce((sum, seconds) => sum + seconds, 0);
  const amount = reviewedSeconds.length
    ? `${formatDuration(totalSeconds)} in ${formatCount(reviewedSeconds.length, "recording")}`
    : "nothing yet";
  const action = base_model ? `Fine-tunes a copy of ${base_model}` : "Trains a model";
  findElement("#training-description").textContent =
    `${action} on all that you have reviewed: ${amount}. ` +
    "Other audio is ignored. Every model is kept, and you can continue reviewing during training.";
}

function renderModelList() {
  const { models, model } = app.state;
  const entries = models.map((path) => ({
    name: path.split(/[\\/]/).filter(Boolean).slice(-2).join("/"),
    note: path === model ? "in use" : "",
    isCurrent: path === model,
    onSelect: () => enqueueAction(() => setModel(path)),
  }));
  renderList(findElement("#retrain ol"), entries);
}

function renderTrainingStatus() {
  const { state, stage, progress, error, result } = app.state.training;
  const container = findElement("#training");
  container.replaceChildren();
  if (state === "running") {
    const progressBar = createElement("progress", { ariaLabel: stage });
    if (progress) progressBar.value = progress;
    container.append(createElement("p", "", `${stage}…`), progressBar);
  }
  if (error) container.append(createElement("p", "error", error));
  if (result) container.append(...createComparison(result));
}

function render() {
  renderTrainingDescription();
  const { training, models, model } = app.state;
  const json = JSON.stringify([training, models, model]);
  if (json === renderedJson) return;
  renderedJson = json;
  renderModelList();
  renderTrainingStatus();
}

/** @type {View} */
export const retrainView = {
  activate: () => retrainView.refresh(),

  async refresh() {
    app.recordings = await getJson("recordings");
    render();
  },

  handlePoll: render,

  getCommands() {
    const { training, models, model, base_model } = app.state;
    const isRunning = training.state === "running";
    const modelIndex = models.indexOf(model ?? "");
    const previousModel = models[modelIndex - 1];
    const nextModel = models[modelIndex + 1];
    const newModel = training.result?.model ?? model;
    const trainName = base_model ? "Retrain" : "Train";
    return [
      { keys: ["Enter"], name: trainName, variant: "primary", run: () => postAndRender("train"), disabled: isRunning },
      {
        keys: ["c"],
        name: "Cancel",
        variant: "action",
        run: () => postAndRender("train/cancel"),
        disabled: !isRunning,
      },
      {
        keys: ["m"],
        name: "Use the new model",
        variant: "action",
        run: () => setModel(newModel ?? ""),
        disabled: newModel === model,
      },
      { keys: ["k"], name: "Use the earlier model", run: () => setModel(previousModel), disabled: !previousModel },
      { keys: ["j"], name: "Use the later model", run: () => setModel(nextModel), disabled: !nextModel },
    ];
  },
};
