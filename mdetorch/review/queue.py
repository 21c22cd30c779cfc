"""Filtering, ordering and pagination of the detections that the queue shows."""

from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from mdetorch.review.decisions import UNDECIDED

PAGE_SIZE = 50

QueueOrder = Literal["novelty", "score", "random", "time"]


class QueueQuery(BaseModel):
    """The queue's filters and order. `after` is the cursor: the row index of the last detection that the client has."""

    label: str | None = None
    recording: int | None = None
    min_score: float = -np.inf
    max_score: float = np.inf
    status: Literal["undecided", "decided", "corrected", "all"] = "undecided"
    order: QueueOrder = "novelty"
    after: int | None = Field(None, ge=0)


class QueuePage(NamedTuple):
    """The row indices of one page, and the number of rows on all pages."""

    indices: np.ndarray
    total_count: int


def get_queue_page(rows: np.ndarray, query: QueueQuery) -> QueuePage:
    """Return the page of detection `rows` that follows `query.after`. Ties are ordered by row index."""
    indices = np.flatnonzero(_compute_filter_mask(rows, query))
    total_count = len(indices)
    sort_keys = _compute_sort_keys(rows, query.order)
    if query.after is not None and query.after < len(rows):
        keys = sort_keys[indices]
        cursor_key = sort_keys[query.after]
        indices = indices[(keys > cursor_key) | ((keys == cursor_key) & (indices > query.after))]
    return QueuePage(indices[sort_keys[indices].argsort(kind="stable")[:PAGE_SIZE]], total_count)


def _compute_filter_mask(rows: np.ndarray, query: QueueQuery) -> np.ndarray:
    mask = (rows["score"] >= query.min_score) & (rows["score"] <= query.max_score)
    if query.label is not None:
        mask &= rows["label"] == query.label
    if query.recording is not None:
        mask &= rows["recording"] == query.recording
    if query.status == "undecided":
        mask &= rows["assigned_label"] == UNDECIDED
    if query.status in ("decided", "corrected"):
        mask &= rows["assigned_label"] != UNDECIDED
    if query.status == "corrected":
        mask &= rows["assigned_label"] != rows["label"]
    return mask


def _compute_sort_keys(rows: np.ndarray, order: QueueOrder) -> np.ndarray:
    match order:
        case "novelty":
            return -rows["novelty"]
        case "score":
            return rows["score"]
        case "random":
            return rows["random_key"]
        case "time":
            onsets, offsets = rows["span"].T
            return rows["recording"] * (offsets.max(initial=0) + 1) + onsets
