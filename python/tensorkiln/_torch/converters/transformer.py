"""The fused operators that nn.MultiheadAttention and nn.TransformerEncoderLayer call when they need no gradients."""

from __future__ import annotations

from typing import Any

from ..._error import Error
from ...dsl import Tensor
from ..emitter import Emitter
from .activation import gelu
from .linear import attention, linear
from .normalization import layer_norm
from .registry import converts

_MASKS_KEYS = 1


def _attend(
    g: Emitter,
    sources: list[Tensor],
    width: int,
    heads: int,
    weights: list[Tensor],
    mask: Tensor | None,
    kind: int | None,
) -> Tensor:
    def project(k: int) -> Tensor:
        x = linear(g, sources[k], *(g.narrow(each, 0, k * width, width) for each in weights[:2]))
        return g.move_axis(g.reshape(x, [*x.shape[:2], heads, width // heads]), 2, 1)

    if mask is not None:
        mask = g.call("not", g.tensor(mask, "bool"))
        mask = g.reshape(mask, [mask.shape[0], 1, 1, mask.shape[1]]) if kind == _MASKS_KEYS else mask
    mixed = attention(g, project(0), project(1), project(2), mask, 0, False, None, False)
    return linear(g, g.reshape(g.move_axis(mixed, 1, 2), sources[0].shape), *weights[2:])


@converts("_native_multi_head_attention")
def multi_head_attention(
    g: Emitter, q: Tensor, k: Tensor, v: Tensor, width: int, heads: int, *rest: Any
) -> list[Tensor]:
    *weights, mask, _needs_weights, _averages, kind = rest
    if g.wants(1):
        raise Error("the weights of a fused attention are not supported\n  help: give need_weights=False")
    return [_attend(g, [q, k, v], width, heads, weights, mask, kind)]


@converts("_transformer_encoder_layer_fwd")
def encoder_layer(g: Emitter, x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    projections, (uses_gelu, norms_first, epsilon), norms, dense = list(rest[:4]), rest[4:7], rest[7:11], rest[11:15]

    def feed_forward(y: Tensor) -> Tensor:
        hidden = linear(g, y, *dense[:2])
        return linear(g, gelu(g, hidden, "none") if uses_gelu else g.call("relu", hidden), *dense[2:])

    for k, block in enumerate([lambda y: _attend(g, [y] * 3, width, heads, projections, *rest[15:]), feed_forward]):
        scale, shift = norms[2 * k : 2 * k + 2]
        x = g.call("add", x, block(layer_norm(g, x, [width], scale, shift, epsilon)[0] if norms_first else x))
        x = x if norms_first else layer_norm(g, x, [width], scale, shift, epsilon)[0]
    return x
