"""The published n × n formulas, sharing no code with the package."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import gamma, kv


def columns(values):
    return np.asarray(values, float).reshape(len(values), -1)


def gaussian(u, v, lengthscale):
    return np.exp(-cdist(columns(u) / lengthscale, columns(v) / lengthscale, "sqeuclidean") / 2)


def matern(u, v, lengthscale, nu):
    distance = cdist(columns(u) / lengthscale, columns(v) / lengthscale)
    scaled = np.sqrt(2 * nu) * np.maximum(distance, 1e-14)
    return 2 ** (1 - nu) / gamma(nu) * scaled**nu * kv(nu, scaled)


def indicator(u, v):
    return (np.asarray(u)[:, None] == np.asarray(v)).astype(float)


def resolve(gram, penalty, right):
    return np.linalg.solve(gram + len(gram) * penalty * np.eye(len(gram)), right)


def dose_response(k_a, k_x, y, penalty, k_doses):
    """Return the centred curve, given the (rows, doses) kernel columns of the doses."""
    return (resolve(k_a * k_x, penalty, y - y.mean()) * k_x.mean(axis=1)) @ k_doses


def nystrom_ridge(x, y, centres, lengthscale, penalty):
    """Return the fitted values, by whitened least squares."""
    values, vectors = np.linalg.eigh(gaussian(centres, centres, lengthscale))
    kept = values > 1e-12
    features = gaussian(x, centres, lengthscale) @ (vectors[:, kept] / np.sqrt(values[kept]))
    normal = features.T @ features + len(x) * penalty * np.eye(kept.sum())
    return y.mean(axis=0) + features @ np.linalg.solve(normal, features.T @ (y - y.mean(axis=0)))
