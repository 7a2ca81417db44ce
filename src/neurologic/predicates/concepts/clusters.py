"""Clustering the concepts that fire in the same rows.

A mark that covers several positions gets a concept for each of its parts. The parts stand in for
each other, so only an intervention on all of them shows what the mark does.
"""

from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

Cluster = tuple[int, ...]  # of positions among the concepts

_LEAST_CORRELATION = 0.6
_MAX_ROWS = 10_000


def clusters_of(activations: np.ndarray, candidates: list[int]) -> list[Cluster]:
    """Return each concept's cluster, itself included. Only ``candidates`` can share one."""
    clusters: list[Cluster] = [(concept,) for concept in range(activations.shape[1])]
    rows = np.linspace(0, len(activations) - 1, min(len(activations), _MAX_ROWS)).astype(int)
    values = activations[rows[:, None], candidates]
    varies = np.ptp(values, axis=0) > 0
    concepts = np.array(candidates)[varies]
    if len(concepts) < 2:
        return clusters
    distances = squareform(1 - np.corrcoef(values[:, varies].T), checks=False)
    labels = fcluster(linkage(distances, "average"), 1 - _LEAST_CORRELATION, "distance")
    for concept, label in zip(concepts, labels, strict=True):
        clusters[concept] = tuple(concepts[labels == label].tolist())
    return clusters


def as_matrix(clusters: Sequence[Cluster]) -> np.ndarray:
    """Give each cluster a row. A short one repeats its concepts, which changes no edit."""
    width = max(map(len, clusters))
    return np.array([np.resize(cluster, width) for cluster in clusters])
