// The "Unknown sounds" view: clusters of undecided `irregular` detections, which the page calls groups.

/** @import { Detection } from "./api.js" */
/** @import { View } from "./app.js" */

import { getJson } from "./api.js";
import { app } from "./app.js";
import { CardGrid } from "./cards.js";
import { enqueueAction } from "./commands.js";
import { findElement, renderList } from "./dom.js";
import { clamp, formatCount, formatDuration } from "./format.js";

const MAX_GRANULARITY = 4;

const panel = findElement("#unknown .card-panel");
const grid = new CardGrid(panel, true);

/** @type {Detection[][]} */
let clusters = [];
let currentIndex = 0;
let granularity = 0;

async function loadClusters() {
  clusters = await getJson("clusters", { granularity });
  selectCluster(currentIndex);
}

/** @param {1 | -1} step */
function changeGranularity(step) {
  granularity += step;
  return loadClusters();
}

function resetAndLoadClusters() {
  grid.resetSelection();
  return loadClusters();
}

/** @param {number} clusterIndex */
function selectCluster(clusterIndex) {
  currentIndex = clamp(clusterIndex, 0, clusters.length - 1);
  const entries = clusters.map((members, index) => ({
    name: `Group ${index + 1}`,
    note: formatCount(members.length, "sound"),
    isCurrent: index === currentIndex,
    onSelect: () => enqueueAction(() => selectCluster(index)),
  }));
  renderList(findElement("#unknown ol"), entries);

  const members = clusters[currentIndex] ?? [];
  const [exemplar] = members;
  const details = exemplar
    ? ["The most typical first", formatDuration(exemplar.offset - exemplar.onset), exemplar.reason]
    : [];
  findElement("h2", panel).textContent = exemplar ? `Group ${currentIndex + 1}` : "";
  findElement(".details", panel).textContent = details.filter(Boolean).join(" · ");
  const emptyMessage = app.state.model
    ? "There are no undecided unknown sounds."
    : "Unknown sounds appear here once there is a model.";
  grid.setDetections(members, emptyMessage);
}

/** @type {View} */
export const unknownView = {
  activate: loadClusters,

  refresh: loadClusters,

  async handlePoll(previousState) {
    const countChanged = app.state.undecided_irregular_count !== previousState.undecided_irregular_count;
    if (countChanged && !clusters.length) await loadClusters();
  },

  getCommands() {
    const isLast = currentIndex >= clusters.length - 1;
    return [
      ...grid.getCommands(resetAndLoadClusters),
      { keys: ["j", "PageDown"], name: "Next group", run: () => selectCluster(currentIndex + 1), disabled: isLast },
      {
        keys: ["k", "PageUp"],
        name: "Previous group",
        run: () => selectCluster(currentIndex - 1),
        disabled: !currentIndex,
      },
      {
        keys: ["+", "="],
        name: "More groups",
        run: () => changeGranularity(1),
        disabled: granularity === MAX_GRANULARITY,
      },
      { keys: ["-"], name: "Fewer", run: () => changeGranularity(-1), disabled: granularity === -MAX_GRANULARITY },
    ];
  },
};
