"""Distances on the globe."""

import math

import numpy as np
import torch
from torch import Tensor

EARTH_RADIUS_KM = 6371.0088


def unit_vectors(position: Tensor) -> Tensor:
    """``[..., 2]`` degrees of latitude and longitude as ``[..., 3]`` float64 points on the unit sphere."""
    lat, lon = position.double().deg2rad().unbind(-1)
    return torch.stack([lat.cos() * lon.cos(), lat.cos() * lon.sin(), lat.sin()], dim=-1)


def distance_km(a: Tensor, b: Tensor) -> Tensor:
    """Great-circle distance between positions in degrees, which broadcast. NaN where either is unknown.

    >>> round(distance_km(torch.tensor([0.0, 179.5]), torch.tensor([0.0, -179.5])).item(), 1)
    111.2
    """
    chord = torch.linalg.vector_norm(unit_vectors(a) - unit_vectors(b), dim=-1)
    return 2 * EARTH_RADIUS_KM * (chord / 2).clamp(max=1).asin()


def points_km(degrees: np.ndarray) -> np.ndarray:
    """``[N, 2]`` degrees as ``[N, 3]`` float64 kilometres from the Earth's centre."""
    radians = np.radians(degrees, dtype=np.float64)  # in NumPy, as for one point torch takes far longer
    cos_lat, cos_lon = np.cos(radians).T
    sin_lat, sin_lon = np.sin(radians).T
    return EARTH_RADIUS_KM * np.stack([cos_lat * cos_lon, cos_lat * sin_lon, sin_lat], axis=1)


def chord_km(km: float) -> float:
    """The straight line between two places this far apart, with a millimetre to spare for rounding."""
    return 2 * EARTH_RADIUS_KM * math.sin(min(math.pi, km / EARTH_RADIUS_KM) / 2) + 1e-6


def pairwise_km(positions: Tensor, others: Tensor | None = None) -> Tensor:
    """``[..., L, 2]`` and ``[..., W, 2]`` positions to ``[..., L, W]`` distances."""
    return distance_km(positions.unsqueeze(-2), (positions if others is None else others).unsqueeze(-3))


def places_km(position: Tensor) -> Tensor:
    """Points in space, good to half a metre. Within a city, a straight line is as long as the way round."""
    return (EARTH_RADIUS_KM * unit_vectors(position)).float()
