"""Ward clustering of the embeddings of `irregular` detections."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.cluster.vq import vq

# A cluster is split if the split explains this fraction of the total variance or, in a large cluster, of its own.
MIN_TOTAL_VARIANCE_FRACTION = 0.06
MIN_CLUSTER_VARIANCE_FRACTION = 0.3
LARGE_CLUSTER_SIZE = 30
MAX_LINKAGE_POINTS = 2000  # linkage has quadratic cost; the other points join the nearest centroid


def cluster_embeddings(embeddings: np.ndarray, granularity: int = 0) -> list[np.ndarray]:
    """Return each cluster's indices into `embeddings` [point, dimension], by increasing distance from its centroid.

    A higher `granularity` gives more clusters.
    """
    if len(embeddings) < 2:
        return [np.array([index]) for index in range(len(embeddings))]
    embeddings = embeddings.astype(np.float32)
    sample = embeddings[np.random.default_rng(0).permutation(len(embeddings))[:MAX_LINKAGE_POINTS]]
    tree = linkage(sample, "ward")
    sample_clusters = fcluster(tree, 0.5, "monocrit", monocrit=_compute_split_flags(tree, granularity)) - 1
    centroids = np.stack([sample[sample_clusters == cluster].mean(0) for cluster in range(sample_clusters.max() + 1)])
    clusters, distances = vq(embeddings, centroids)
    order = distances.argsort(kind="stable")
    return [order[clusters[order] == cluster] for cluster in np.unique(clusters)]


def _compute_split_flags(tree: np.ndarray, granularity: int) -> np.ndarray:
    """Return 1 for each merge in the linkage matrix `tree` that is undone, and for its ancestors, and 0 otherwise."""
    point_count = len(tree) + 1
    merge_variances = tree[:, 2] ** 2
    min_variance = MIN_TOTAL_VARIANCE_FRACTION / 2**granularity * merge_variances.sum()
    min_cluster_fraction = MIN_CLUSTER_VARIANCE_FRACTION * 2 ** max(0, -granularity / 2)
    large_size = max(LARGE_CLUSTER_SIZE, point_count / 100)
    node_variances = np.zeros(2 * point_count - 1)
    split_flags = np.zeros(2 * point_count - 1)
    for merge_index, (left, right, _, size) in enumerate(tree.astype(int)):
        node = point_count + merge_index
        variance = merge_variances[merge_index]
        node_variances[node] = node_variances[left] + node_variances[right] + variance
        splits_large_cluster = size >= large_size and variance > min_cluster_fraction * node_variances[node]
        split_flags[node] = variance > min_variance or splits_large_cluster or split_flags[left] or split_flags[right]
    return split_flags[point_count:]
