// Commands, each with a keyboard shortcut and a button, and the queue that runs actions one at a time.

import { ApiError } from "./api.js";
import { app } from "./app.js";
import { createButton, createElement, showError } from "./dom.js";

/**
 * @typedef {object} Command
 * @property {string[]} keys The button shows the first.
 * @property {string} name
 * @property {() => unknown} run
 * @property {"primary" | "action" | "class-label"} [variant] The button's CSS class. A command with a variant is
 *   rendered in the view, and one without in the footer.
 * @property {boolean} [disabled]
 * @property {boolean} [opensDialog] Keys that are pressed before the command finishes are not treated as shortcuts.
 * @property {boolean} [repeatable] The command repeats while its key is held.
 */

const KEY_SYMBOLS = { ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓", Escape: "Esc" };
const LIST_CONTROL_KEYS = ["ArrowUp", "ArrowDown", "ArrowLeft", "ArrowRight", "Home", "End", "Space", "Enter"];

let queueTail = Promise.resolve();
let pendingCount = 0;
let failureCount = 0;
let isDialogPending = false;

export function isBusy() {
  return pendingCount > 0;
}

/**
 * Runs `action` after all earlier actions, shows any error, and then dispatches "actionfinished" on the document.
 * @param {() => unknown} action
 */
export function enqueueAction(action) {
  pendingCount += 1;
  document.body.ariaBusy = "true";
  queueTail = queueTail
    .then(action)
    .catch((error) => {
      failureCount += 1;
      showError(error);
      return error instanceof ApiError && error.isConflict ? app.activeView.refresh() : undefined;
    })
    .catch(showError)
    .then(() => {
      pendingCount -= 1;
      if (!isBusy()) isDialogPending = false;
      document.dispatchEvent(new Event("actionfinished"));
      document.body.ariaBusy = String(isBusy());
    });
  return queueTail;
}

/**
 * @param {Command} command
 * @param {() => Command[]} getCommands
 */
export function createCommandButton({ keys: [key], name, variant, disabled = false }, getCommands) {
  const button = createButton(
    () => enqueueCommand(key, getCommands),
    createElement("kbd", "", formatKey(key)),
    createElement("span", "truncate", name),
  );
  return Object.assign(button, { className: variant ?? "", disabled, tabIndex: -1 });
}

/** @param {() => Command[]} getCommands */
export function bindShortcuts(getCommands) {
  document.addEventListener("keydown", (event) => {
    const key = getKeyName(event);
    const target = /** @type {HTMLElement} */ (event.target);
    if (event.altKey || target.closest("dialog")) return;
    if (key === "Escape" && target !== document.body) return target.blur();
    const command = getCommands().find(({ keys }) => keys.includes(key));
    if (!command || isHandledByControl(target, key)) return;
    event.preventDefault();
    if (isDialogPending || (event.repeat && (!command.repeatable || isBusy()))) return;
    isDialogPending = Boolean(command.opensDialog);
    enqueueCommand(key, getCommands);
  });
}

/**
 * Enqueues the command for `key`. It is looked up when it runs, and skipped if an action ahead of it failed.
 * @param {string} key
 * @param {() => Command[]} getCommands
 */
function enqueueCommand(key, getCommands) {
  const initialFailureCount = failureCount;
  enqueueAction(() => {
    if (failureCount !== initialFailureCount) return;
    const command = getCommands().find(({ keys, disabled }) => keys.includes(key) && !disabled);
    return command?.run();
  });
}

/** @param {string} key */
function formatKey(key) {
  let text = key.length > 1 ? key : key.toUpperCase();
  for (const [name, symbol] of Object.entries(KEY_SYMBOLS)) text = text.replace(name, symbol);
  return text;
}

/**
 * Returns a name such as "a", "Space" or "Ctrl+Shift+z". Shift alone does not modify a printable key.
 * @param {KeyboardEvent} event
 */
function getKeyName(event) {
  let key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  if (key === " ") key = "Space";
  const hasControl = event.ctrlKey || event.metaKey;
  const hasShift = event.shiftKey && (key.length > 1 || hasControl);
  return `${hasControl ? "Ctrl+" : ""}${hasShift ? "Shift+" : ""}${key}`;
}

/**
 * Returns whether the focused control has a native behaviour for `key`.
 * @param {HTMLElement} control
 * @param {string} key
 */
function isHandledByControl(control, key) {
  if (control.matches("[type=number]")) return !/^[a-z]$/.test(key);
  if (control.matches("select, [type=range]")) return LIST_CONTROL_KEYS.includes(key);
  return control.matches("button, summary, input") && ["Space", "Enter"].includes(key);
}
