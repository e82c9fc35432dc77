"""Batch, layer, group, instance and RMS normalization."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...dsl import Tensor
from ...dsl._compute import Size
from ..emitter import (
    Emitter,
    Shape,
    replaced,
    same,
    volume,
)
from .registry import converts


def _affine(g: Emitter, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else g.scaled(x, weight)
    return x if bias is None else g.call("add", x, g.tensor(bias, x.dtype))


def _per_channel(g: Emitter, x: Tensor, *vectors: Tensor | None) -> list[Any]:
    shape = replaced([1] * x.rank, 1, x.shape[1])
    return [None if vector is None else g.reshape(g.tensor(vector, x.dtype), shape) for vector in vectors]


def _rows(g: Emitter, x: Tensor, first: int) -> Tensor:
    """With the axes from `first` on as one."""
    return g.reshape(x, [*x.shape[:first], volume(x.shape[first:])])


def _moments(g: Emitter, x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    mean = g.reduce(x, "mean", axes)
    deviation = g.call("sub", x, mean)
    return mean, g.reduce(g.call("mul", deviation, deviation), "mean", axes)


def _statistics(g: Emitter, x: Tensor, axes: Sequence[int], epsilon: float) -> list[Tensor]:
    """The mean and the inverse deviation, which are the further results of a norm, if the model reads them."""
    if not g.wants(1, 2):
        return []
    mean, variance = _moments(g, x, axes)
    return [mean, g.call("div", 1, g.call("sqrt", g.call("add", variance, epsilon)))]


@converts("_native_batch_norm_legit_no_training")
def batch_norm(
    g: Emitter,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    _momentum: float,
    epsilon: float,
) -> list[Tensor]:
    weight, bias, mean, variance = _per_channel(g, x, weight, bias, mean, variance)
    scale = g.call("div", 1 if weight is None else weight, g.call("sqrt", g.call("add", variance, epsilon)))
    return [_affine(g, x, scale, g.call("sub", 0 if bias is None else bias, g.call("mul", mean, scale)))]


@converts("_native_batch_norm_legit.no_stats")
def batch_norm_by_own_statistics(
    g: Emitter, x: Tensor, weight: Tensor | None, bias: Tensor | None, _training: bool, momentum: float, epsilon: float
) -> list[Tensor]:
    if not same(x.shape[0], 1):
        return batch_norm(g, x, weight, bias, *_moments(g, x, [0, *range(2, x.rank)]), momentum, epsilon)
    # An instance norm comes as this, with its batch among the channels.
    normalized = g.reshape(g.call("normalize", _rows(g, x, 2), epsilon=epsilon), x.shape)
    return [_affine(g, normalized, *_per_channel(g, x, weight, bias))]


@converts("native_layer_norm")
def layer_norm(
    g: Emitter, x: Tensor, shape: Shape, weight: Tensor | None, bias: Tensor | None, epsilon: float
) -> list[Tensor]:
    first = x.rank - len(shape)
    normalized = g.reshape(g.call("normalize", _rows(g, x, first), epsilon=epsilon), x.shape)
    return [_affine(g, normalized, weight, bias), *_statistics(g, x, range(first, x.rank), epsilon)]


@converts("rms_norm")
def rms_norm(g: Emitter, x: Tensor, shape: Shape, weight: Tensor | None, epsilon: float | None) -> Tensor:
    epsilon = float(np.finfo(x.dtype).eps) if epsilon is None else epsilon
    normalized = g.call("normalize_rms", _rows(g, x, x.rank - len(shape)), epsilon=epsilon)
    return _affine(g, g.reshape(normalized, x.shape), weight, None)


@converts("native_group_norm")
def group_norm(
    g: Emitter,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    _batch: Size,
    _channels: Size,
    _area: Size,
    groups: int,
    epsilon: float,
) -> list[Tensor]:
    rows = g.reshape(x, [x.shape[0], groups, x.shape[1] // groups * volume(x.shape[2:])])
    normalized = g.reshape(g.call("normalize", rows, epsilon=epsilon), x.shape)
    statistics = [g.squeeze(each, 2) for each in _statistics(g, rows, [2], epsilon)]
    return [_affine(g, normalized, *_per_channel(g, x, weight, bias)), *statistics]
