// Saving, undo and redo. Each tab has its own history, which persists across reloads.

/** @import { Detection, SaveResult } from "./api.js" */
/** @import { Command } from "./commands.js" */

import { ApiError, getJson, postJson, RESERVED_LABELS } from "./api.js";
import { app, loadTabState, saveTabState } from "./app.js";
import { showMessage } from "./dom.js";
import { formatCount, formatLabel } from "./format.js";

/**
 * @typedef {object} HistoryEntry
 * @property {string} changeId The server-side change that reverting this entry undoes.
 * @property {string} description
 * @property {Detection} [before] The detection before the change, if exactly one was affected.
 * @property {Detection} [after] The same detection after the change.
 */

const MAX_STORED_ENTRIES = 2000;

/** @type {{undo: HistoryEntry[], redo: HistoryEntry[]}} */
const stacks = loadTabState("history") ?? { undo: [], redo: [] };

/**
 * Posts a change and pushes it on the undo stack. Returns the label as the server normalised it.
 * @param {string} path
 * @param {unknown} body
 * @param {(label: string) => Omit<HistoryEntry, "changeId">} createEntry
 */
export async function saveChange(path, body, createEntry) {
  /** @type {SaveResult} */
  const { change_id: changeId, label } = await postJson(path, body);
  const entry = { changeId, ...createEntry(label) };
  stacks.undo.push(entry);
  stacks.redo.length = 0;
  storeHistory();
  showMessage(`Saved: ${entry.description}`);
  if (label && !app.state.classes.includes(label) && !RESERVED_LABELS.includes(label)) {
    const { classes } = await getJson("state");
    app.state.classes = classes;
  }
  return label;
}

/**
 * Assigns `label` to the detections, on the server and in place.
 * @param {Detection[]} detections
 * @param {string} label "" clears the decisions.
 */
export async function saveDecisions(detections, label) {
  if (!detections.length) throw new ApiError("Select at least one sound first.");
  const decisions = detections.map(({ recording, onset, offset, assigned_label }) => {
    return { recording, onset, offset, expected_label: assigned_label, label };
  });
  const savedLabel = await saveChange("decisions", decisions, (label) => createDecisionEntry(detections, label));
  for (const detection of detections) detection.assigned_label = savedLabel;
}

/**
 * @param {Detection[]} detections
 * @param {string} label
 */
function createDecisionEntry(detections, label) {
  if (detections.length > 1) {
    return { description: `${formatCount(detections.length, "sound")} as ${formatLabel(label)}` };
  }
  const [detection] = detections;
  const isAccepted = label === detection.label;
  const description = isAccepted ? `${label} accepted` : `${detection.label || "sound"} as ${formatLabel(label)}`;
  return { description, before: { ...detection }, after: { ...detection, assigned_label: label } };
}

/**
 * Reverts the top entry of one stack and pushes the inverse change on the other.
 * @param {"undo" | "redo"} direction
 */
async function revertLastEntry(direction) {
  const isUndo = direction === "undo";
  const entry = /** @type {HistoryEntry} */ (stacks[direction].at(-1));
  const { change_id: changeId } = await postJson("undo", { change_id: entry.changeId }).catch((error) => {
    // A conflicting entry would otherwise block all earlier entries.
    if (error.isConflict) stacks[direction].pop();
    throw error;
  });
  stacks[direction].pop();
  stacks[isUndo ? "redo" : "undo"].push({ ...entry, changeId });
  storeHistory();
  showMessage(`${isUndo ? "Undone" : "Redone"}: ${entry.description}`);
  await app.activeView.refresh(isUndo ? entry.before : entry.after);
}

function storeHistory() {
  saveTabState("history", {
    undo: stacks.undo.slice(-MAX_STORED_ENTRIES),
    redo: stacks.redo.slice(-MAX_STORED_ENTRIES),
  });
}

/** @returns {Command[]} */
export function getHistoryCommands() {
  return [
    { keys: ["z", "Ctrl+z"], name: "Undo", run: () => revertLastEntry("undo"), disabled: !stacks.undo.length },
    {
      keys: ["y", "Ctrl+y", "Ctrl+Shift+z"],
      name: "Redo",
      run: () => revertLastEntry("redo"),
      disabled: !stacks.redo.length,
    },
  ];
}
