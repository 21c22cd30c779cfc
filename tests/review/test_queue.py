"""The queue's ordering and pagination."""

import numpy as np
import pytest

from mdetorch.events import Event
from mdetorch.review.detections import create_rows
from mdetorch.review.queue import QueueQuery, get_queue_page


@pytest.mark.parametrize("order", ["novelty", "score", "random", "time"])
def test_pagination_returns_each_detection_once(order):
    scores = np.random.default_rng(0).integers(0, 5, 300)
    rows = create_rows([Event(onset, onset + 0.5, "owl", score) for onset, score in enumerate(scores)], "night.wav")
    returned_indices = []
    page = get_queue_page(rows, QueueQuery(order=order, min_score=1))
    while len(page.indices):
        returned_indices += page.indices.tolist()
        rows["assigned_label"][page.indices[::2]] = "owl"
        page = get_queue_page(rows, QueueQuery(order=order, min_score=1, after=returned_indices[-1]))
    assert sorted(returned_indices) == np.flatnonzero(rows["score"] >= 1).tolist()
    assert (returned_indices == sorted(returned_indices)) == (order in ("novelty", "time"))  # all novelties are equal
    assert (np.diff(rows["score"][returned_indices]) >= 0).all() == (order == "score")
