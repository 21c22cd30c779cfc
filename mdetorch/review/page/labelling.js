// The labelling commands that all views share, and the modal dialog.

/** @import { Command } from "./commands.js" */

import { BACKGROUND, IGNORE, IRREGULAR } from "./api.js";
import { app } from "./app.js";
import { createButton, createElement, findElement } from "./dom.js";

const MAX_CLASS_SHORTCUTS = 9;
const MAX_LABEL_LENGTH = 200;
const CLASS_PREFIX = "class:"; // distinguishes a suggested class from the dialog's other return values

const dialog = /** @type {HTMLDialogElement} */ (findElement("dialog"));

/**
 * Resolves to the value of the button that closed the dialog, or to "" after Esc.
 * @param {string} title
 * @param {(Node | string)[]} content
 * @returns {Promise<string>}
 */
export function showDialog(title, ...content) {
  const heading = createElement("h2", { id: "dialog-title" }, title);
  dialog.replaceChildren(createElement("form", { method: "dialog" }, heading, ...content));
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.replaceChildren();
      resolve(dialog.returnValue);
    };
  });
}

/** Resolves to the typed or suggested label, or to "" if the user cancels. */
async function promptForLabel() {
  const placeholder = "A new or existing class";
  const input = createElement("input", { ariaLabel: "Class", placeholder, maxLength: MAX_LABEL_LENGTH });
  const suggestions = createElement("div", "row");
  const renderSuggestions = () => {
    const names = app.state.classes.filter((name) => name.toLowerCase().includes(input.value.toLowerCase()));
    suggestions.replaceChildren(...names.map((name) => createButton(() => dialog.close(CLASS_PREFIX + name), name)));
  };
  input.oninput = renderSuggestions;
  renderSuggestions();
  const saveButton = createElement("button", { value: "save", className: "primary" }, "Save");
  const actions = createElement("div", "actions row", saveButton, createElement("button", "", "Cancel"));
  const returnValue = await showDialog("What is this sound?", input, suggestions, actions);
  return returnValue === "save" ? input.value.trim() : returnValue.slice(CLASS_PREFIX.length);
}

/**
 * @param {(label: string) => Promise<void>} assignLabel
 * @param {object} options
 * @param {string} options.dialogName The name of the command that opens the label dialog.
 * @param {"Reject" | "Normal"} options.backgroundName The name of the command that assigns `background`.
 * @param {boolean} options.disabled
 * @returns {Command[]}
 */
export function createLabelCommands(assignLabel, { dialogName, backgroundName, disabled }) {
  const assignPromptedLabel = async () => {
    const label = await promptForLabel();
    if (label) await assignLabel(label);
  };
  const backgroundKeys = backgroundName === "Reject" ? ["r", "n"] : ["n", "r"];
  /** @type {Command[]} */
  const classCommands = app.state.classes.slice(0, MAX_CLASS_SHORTCUTS).map((name, index) => {
    return { keys: [String(index + 1)], name, variant: "class-label", run: () => assignLabel(name), disabled };
  });
  return [
    { keys: backgroundKeys, name: backgroundName, variant: "action", run: () => assignLabel(BACKGROUND), disabled },
    { keys: ["l"], name: dialogName, variant: "action", run: assignPromptedLabel, opensDialog: true, disabled },
    { keys: ["u"], name: "Unknown", variant: "action", run: () => assignLabel(IRREGULAR), disabled },
    { keys: ["i"], name: "Can’t tell", variant: "action", run: () => assignLabel(IGNORE), disabled },
    ...classCommands,
  ];
}
