"""Embeddings and their clustering."""

import numpy as np

from mdetorch.features import FilterbankConfig
from mdetorch.review.clustering import cluster_embeddings
from mdetorch.review.embeddings import SpanEmbedder
from mdetorch.review.recordings import find_sources


def test_clusters_match_classes(scene):
    embedder = SpanEmbedder(FilterbankConfig(sample_rate=8000, window=512, hop=256, count=32, scale="mel", top_hz=3760))
    embeddings = []
    labels = []
    for source in find_sources(scene, channel=None):
        rows = np.loadtxt(source.path.with_suffix(".txt"), str)
        embeddings += list(embedder.compute_embeddings(source, rows[:, :2].astype(float)))
        labels += rows[:, 2].tolist()
    cluster_labels = [{labels[index] for index in cluster} for cluster in cluster_embeddings(np.array(embeddings))]
    assert sorted(map(sorted, cluster_labels)) == [["beep"], ["hiss"], ["irregular"]]


def test_points_beyond_linkage_limit_join_their_clusters():
    rng = np.random.default_rng(0)
    classes = rng.integers(0, 12, 5000)
    clusters = cluster_embeddings(rng.normal(size=(12, 20))[classes] + rng.normal(0, 0.1, (5000, 20)))
    assert [len(set(classes[cluster])) for cluster in clusters] == [1] * 12
    assert sum(map(len, clusters)) == 5000
