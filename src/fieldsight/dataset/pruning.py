"""Drop the links that would chain look-alikes into one large group."""

from dataclasses import dataclass

import numpy as np

from fieldsight.arrays import Bools, Floats, Ints
from fieldsight.stats.components import components

# Linked images are taken on trust up to this share of the set, within these counts. More are a crowd.
CAP_SHARE = 0.05
CAP_RANGE = (12, 50)
# A crowd that holds this share of the set is the camera's usual view, not one object.
DOMINANT_SHARE = 0.8
# Mean similarity within a crowd above which the camera stood still: bottles and toothbrushes give 0.98.
STEADY = 0.7
# The strength that carries a moving camera's chain past the cap; most links of simulated pans reach it.
STRONG = 0.65
# In a steady crowd, a cluster is one object if its links fall short of 1 by at most this fraction of the
# shortfall of its best link to the rest. Of 292 bottles this joins one pair.
GAP = 0.5


@dataclass(frozen=True)
class Graph:
    pairs: Ints
    strengths: Floats
    """Correlations, at most 1."""
    same_scene: Bools
    """The two images differ by no more than noise anywhere."""
    faithful: Bools
    """One is a copy of the other, beyond doubt."""
    burst_lengths: Floats
    """How many images were taken without a pause around the pair; infinite if it is not in a burst."""


def group_sizes(labels: Ints) -> Ints:
    """For each image, how many images share its label."""
    return np.bincount(labels)[labels]


def prune(graph: Graph, descriptors: Floats, *, bare: bool) -> Bools:
    """Which links to keep.

    `descriptors` holds a unit vector for each image. `bare` says that the set has too little texture to
    tell a video from a class of alike things.
    """
    count, first = len(descriptors), graph.pairs[:, 0]
    cap = min(int(np.clip(CAP_SHARE * count, *CAP_RANGE)), max(2, count // 2))
    strong = graph.strengths >= STRONG
    labels, strong_labels = components(count, [graph.pairs]), components(count, [graph.pairs[strong]])
    crowded = group_sizes(labels) > cap
    dominant = bare | (group_sizes(labels) > DOMINANT_SHARE * count)
    steady = bare | (_mean_similarity(descriptors, labels) > STEADY)
    # Weak links can tie several fixed views into one crowd that looks varied.
    steady_part = (group_sizes(strong_labels) > cap) & (_mean_similarity(descriptors, strong_labels) > STEADY)
    one_camera = crowded & (dominant | steady | steady_part)
    few_copies = group_sizes(components(count, [graph.pairs[graph.faithful]])) <= CAP_RANGE[0]

    certain = (
        ~crowded[first]
        | (graph.faithful & few_copies[first])
        | (graph.burst_lengths <= min(cap, CAP_RANGE[0]))
        | (graph.same_scene & ~(steady & dominant)[first])
        | (strong & ~one_camera[first])
    )
    groups = _cluster(graph, certain, one_camera, cap)
    return groups[first] == groups[graph.pairs[:, 1]]


def _mean_similarity(descriptors: Floats, labels: Ints) -> Floats:
    """For each image, the mean cosine within its component: the squared length of the mean vector."""
    sums = np.zeros((labels.max() + 1, descriptors.shape[1]))
    np.add.at(sums, labels, descriptors)
    return (np.vecdot(sums, sums) / np.bincount(labels) ** 2)[labels]


def _cluster(graph: Graph, certain: Bools, needs_gap: Bools, cap: int) -> Ints:
    """Join the certain links, then the rest strongest first, and label the clusters worth keeping."""
    groups = components(len(needs_gap), [graph.pairs[certain]])
    clusters = groups.copy()
    members: dict[int, list[int]] = {}
    for image, cluster in enumerate(clusters.tolist()):
        members.setdefault(cluster, []).append(image)
    weakest: dict[int, float] = {}

    for link in np.flatnonzero(~certain)[np.argsort(-graph.strengths[~certain], kind="stable")]:
        ends, strength = graph.pairs[link], graph.strengths[link]
        small, large = sorted(clusters[ends].tolist(), key=lambda cluster: len(members[cluster]))
        if small == large:
            continue
        for cluster in (small, large):
            stands_apart = cluster in weakest and 1 - weakest[cluster] <= GAP * (1 - strength)
            if len(members[cluster]) <= cap and (stands_apart or not needs_gap[members[cluster]].any()):
                groups[members[cluster]] = cluster
        clusters[members[small]] = large
        members[large] += members.pop(small)
        weakest[large] = strength
    return groups
