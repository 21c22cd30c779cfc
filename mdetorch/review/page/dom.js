// DOM helpers. Text is only ever inserted as text nodes, so file names and labels cannot inject markup.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]> | string} properties A string sets `className`.
 * @param {(Node | string)[]} children
 */
export function createElement(tag, properties = "", ...children) {
  const element = document.createElement(tag);
  Object.assign(element, typeof properties === "string" ? { className: properties } : properties);
  element.append(...children);
  return element;
}

/**
 * @param {string} selector
 * @param {ParentNode} parent
 */
export function findElement(selector, parent = document) {
  return /** @type {HTMLElement} */ (parent.querySelector(selector));
}

/**
 * Returns an input or select element.
 * @param {string} selector
 */
export function findInput(selector) {
  return /** @type {HTMLInputElement} */ (findElement(selector));
}

/**
 * Creates a button that does not take the focus on a click, so that the space bar still controls playback.
 * @param {() => unknown} onclick
 * @param {(Node | string)[]} children
 */
export function createButton(onclick, ...children) {
  const button = createElement("button", { type: "button", onclick }, ...children);
  button.onmousedown = (event) => event.preventDefault();
  return button;
}

/** @typedef {{name: string, note: string, isCurrent: boolean, onSelect: () => unknown, className?: string}} ListEntry */

/**
 * @param {HTMLElement} list
 * @param {ListEntry[]} entries
 */
export function renderList(list, entries) {
  const rows = entries.map(({ name, note, isCurrent, onSelect, className = "" }) => {
    const nameElement = createElement("span", `truncate ${className}`, name);
    const button = createButton(onSelect, nameElement, createElement("span", "muted", note));
    Object.assign(button, { ariaCurrent: String(isCurrent), title: name, tabIndex: -1 });
    return createElement("li", "", button);
  });
  list.replaceChildren(...rows);
  list.querySelector('[aria-current="true"]')?.scrollIntoView({ block: "nearest" });
}

/**
 * @param {string} text
 * @param {string} className
 */
export function showMessage(text, className = "") {
  Object.assign(findElement("#message"), { textContent: text, className });
}

/** @param {unknown} error */
export function showError(error) {
  showMessage(error instanceof Error ? error.message : String(error), "error");
}
