// A paginated grid of spectrogram cards. The selected cards are labelled together.

/** @import { Detection } from "./api.js" */
/** @import { Command } from "./commands.js" */

import { app, showView } from "./app.js";
import { enqueueAction } from "./commands.js";
import { createButton, createElement, findElement } from "./dom.js";
import { clamp, formatCount, formatLabel, formatTime } from "./format.js";
import { saveDecisions } from "./history.js";
import { createLabelCommands } from "./labelling.js";
import { startAutoplay, togglePlayback } from "./player.js";
import { addContext, buildSpectrogramUrl, createBox } from "./plot.js";

const PAGE_SIZE = 40;
const CONTEXT_RATIO = 0.3; // context on each side, relative to the detection's duration
const MAX_CARD_SECONDS = 15;
const IMAGE_WIDTH = 200;

/** @param {Detection} detection */
function getKey({ recording, onset, offset }) {
  return `${recording} ${onset} ${offset}`;
}

/** @param {Detection} detection */
function getViewport(detection) {
  const offset = Math.min(detection.offset, detection.onset + MAX_CARD_SECONDS);
  return addContext({ ...detection, offset }, CONTEXT_RATIO);
}

export class CardGrid {
  /** @type {Detection[]} */
  detections = [];
  /** @type {Map<string, boolean>} The selection states that the user has set, by detection key. */
  selectionOverrides = new Map();
  /** @type {Map<Detection, HTMLElement>} The cards of the current page. */
  cards = new Map();
  currentIndex = 0;

  /**
   * @param {HTMLElement} panel
   * @param {boolean} selectedByDefault
   */
  constructor(panel, selectedByDefault) {
    this.element = findElement(".cards", panel);
    this.selectedByDefault = selectedByDefault;
  }

  /** @param {Detection} detection */
  isSelected(detection) {
    return this.selectionOverrides.get(getKey(detection)) ?? this.selectedByDefault;
  }

  /**
   * @param {Detection[]} detections
   * @param {boolean} selected
   */
  setSelected(detections, selected) {
    for (const detection of detections) this.selectionOverrides.set(getKey(detection), selected);
    this.render();
  }

  /** @param {Detection} detection */
  toggleSelected(detection) {
    this.setSelected([detection], !this.isSelected(detection));
  }

  resetSelection() {
    this.selectionOverrides.clear();
  }

  /**
   * Replaces the cards. The current detection stays current if `detections` contains it.
   * @param {Detection[]} detections
   * @param {string} emptyMessage
   */
  setDetections(detections, emptyMessage) {
    const current = this.detections[this.currentIndex];
    const currentKey = current && getKey(current);
    const index = detections.findIndex((detection) => getKey(detection) === currentKey);
    this.detections = detections;
    this.currentIndex = Math.max(0, index);
    this.cards.clear();
    if (detections.length) this.render();
    else this.element.replaceChildren(createElement("p", "empty full-width", emptyMessage));
  }

  render() {
    const firstIndex = this.currentIndex - (this.currentIndex % PAGE_SIZE);
    if (!this.cards.has(this.detections[firstIndex])) this.renderPage(firstIndex);
    const current = this.detections[this.currentIndex];
    for (const [detection, card] of this.cards) {
      card.ariaCurrent = String(detection === current);
      card.classList.toggle("excluded", this.selectedByDefault && !this.isSelected(detection));
      Object.assign(findElement("input", card), { checked: this.isSelected(detection) });
    }
    this.cards.get(current)?.scrollIntoView({ block: "nearest" });
  }

  /** @param {number} firstIndex */
  renderPage(firstIndex) {
    const page = this.detections.slice(firstIndex, firstIndex + PAGE_SIZE);
    this.cards = new Map(page.map((detection, row) => [detection, this.createCard(detection, firstIndex + row)]));
    const pagination = createElement("div", "row full-width");
    const links = { "Previous page": firstIndex - PAGE_SIZE, "Next page": firstIndex + PAGE_SIZE };
    for (const [name, index] of Object.entries(links)) {
      if (this.detections[index]) pagination.append(createButton(() => enqueueAction(() => this.moveTo(index)), name));
    }
    this.element.replaceChildren(...this.cards.values(), pagination);
  }

  /**
   * @param {Detection} detection
   * @param {number} index
   */
  createCard(detection, index) {
    const viewport = getViewport(detection);
    const src = buildSpectrogramUrl(viewport, IMAGE_WIDTH);
    const image = createElement("img", { alt: "Spectrogram", src, loading: "lazy" });
    const area = createElement("div", "plot", image, createBox({ ...detection, label: "" }, viewport));
    area.onclick = () => enqueueAction(() => this.moveTo(index, togglePlayback));

    const checkbox = createElement("input", { type: "checkbox", tabIndex: -1 });
    checkbox.onchange = () => enqueueAction(() => this.toggleSelected(detection));
    const title = `${formatTime(detection.onset)} in ${app.recordings[detection.recording].name}`;
    const caption = createElement("label", { title }, checkbox, createElement("span", "truncate", title));

    const card = createElement("div", { className: "card", title: detection.reason }, area, caption);
    if (detection.distance !== undefined) {
      const note = createElement("p", "muted truncate", `distance ${detection.distance.toFixed(2)} `);
      if (detection.assigned_label) note.append(createElement("b", "success", formatLabel(detection.assigned_label)));
      else if (detection.label) note.append(`${detection.label}?`);
      card.append(note);
    }
    return card;
  }

  /**
   * @param {number} index
   * @param {typeof togglePlayback} playSpan
   */
  moveTo(index, playSpan = startAutoplay) {
    this.currentIndex = clamp(index, 0, this.detections.length - 1);
    this.render();
    const detection = this.detections[this.currentIndex];
    const viewport = getViewport(detection);
    playSpan(viewport, { area: findElement(".plot", this.cards.get(detection)), viewport });
  }

  countColumns() {
    return getComputedStyle(this.element).gridTemplateColumns.split(" ").length;
  }

  /**
   * @param {() => Promise<void>} onLabelled Called after the selected detections have been saved.
   * @returns {Command[]}
   */
  getCommands(onLabelled) {
    const { detections, currentIndex } = this;
    const current = detections[currentIndex];
    const selected = detections.filter((detection) => this.isSelected(detection));
    const disabled = !current;
    /** @param {string} label */
    const assignLabel = (label) => saveDecisions(selected, label).then(onLabelled);
    /** @param {number} step */
    const moveBy = (step) => this.moveTo(currentIndex + step);
    const selectUpToCurrent = () => {
      this.setSelected(detections, false);
      this.setSelected(detections.slice(0, currentIndex + 1), true);
    };
    const toggleName = current && this.isSelected(current) ? "Deselect" : "Select";
    const dialogName = `Name ${formatCount(selected.length, "sound")}…`;
    return [
      {
        keys: ["Space"],
        name: "Play",
        variant: "action",
        run: () => this.moveTo(currentIndex, togglePlayback),
        disabled,
      },
      { keys: ["x"], name: toggleName, variant: "action", run: () => this.toggleSelected(current), disabled },
      ...createLabelCommands(assignLabel, { dialogName, backgroundName: "Normal", disabled: !selected.length }),
      { keys: ["ArrowLeft"], name: "Previous", run: () => moveBy(-1), repeatable: true, disabled },
      { keys: ["ArrowRight"], name: "Next", run: () => moveBy(1), repeatable: true, disabled },
      { keys: ["ArrowUp"], name: "Up", run: () => moveBy(-this.countColumns()), repeatable: true, disabled },
      { keys: ["ArrowDown"], name: "Down", run: () => moveBy(this.countColumns()), repeatable: true, disabled },
      { keys: ["e", "End"], name: "Last", run: () => this.moveTo(detections.length - 1), disabled },
      { keys: ["h"], name: "Select up to here", run: selectUpToCurrent, disabled },
      { keys: ["f"], name: "Find more like this", run: () => showView("similar", current), disabled },
      { keys: ["o"], name: "Open in the recording", run: () => showView("recording", current), disabled },
    ];
  }
}
