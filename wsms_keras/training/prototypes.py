"""A few averages that stand for a training set's features, however large that is."""

import numpy as np

LEAST_MEMBERS = 2  # so that no prototype is one picture's own features
MEMBERS = 4  # on average, at the least


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-12)


def prototypes_of(features: np.ndarray, classes: np.ndarray | None, most: int) -> np.ndarray:
    """Up to `most` unit vectors, or one for each class if that is more."""
    classes = np.zeros(len(features), int) if classes is None else classes
    each, found = max(1, most // len(np.unique(classes))), []
    for label in np.unique(classes):
        members = unit(features[classes == label].astype("float32"))
        means, sizes = centroids(members, int(np.clip(len(members) // MEMBERS, 1, each)))
        found.append(means[sizes >= LEAST_MEMBERS])
    return np.concatenate(found)


def centroids(vectors: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Spherical k-means of unit vectors: the centroids, and how many vectors each has."""
    means = vectors[np.random.default_rng(0).permutation(len(vectors))[:count]]
    for _ in range(10):
        members = (vectors @ means.T).argmax(axis=1) == np.arange(len(means))[:, None]
        members = members[members.any(axis=1)]
        means = unit(members.astype("float32") @ vectors)
    return means, members.sum(axis=1)


def standard_of(likenesses: np.ndarray) -> tuple[float, float]:
    """The centre and the spread that make these a standard score."""
    return float(np.median(likenesses)), max(float(np.std(likenesses)), 0.02)
