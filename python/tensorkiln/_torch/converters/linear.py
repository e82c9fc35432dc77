"""Matrix products, convolutions and attention."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...dsl import Tensor
from ...dsl._compute import Size
from ..emitter import (
    Emitter,
    Shape,
    per_axis,
    replaced,
    same,
    volume,
)
from .activation import refuse_dropout, safe_softmax, softmax
from .registry import converts


def _swap_last(g: Emitter, x: Tensor) -> Tensor:
    return g.move_axis(x, -1, -2) if x.rank > 1 else x


@converts("matmul", "bmm.default")
def matmul(g: Emitter, a: Tensor, b: Tensor) -> Tensor:
    left = g.unsqueeze(a, 0) if a.rank == 1 else a
    right = g.unsqueeze(b, 1) if b.rank == 1 else b
    if right.rank > 2:
        rank = max(left.rank, right.rank)
        left = g.with_rank(left, rank)
        is_one_matrix = same(volume(right.shape[:-2]), 1)
        right = g.reshape(right, right.shape[-2:]) if is_one_matrix else g.with_rank(right, rank)
    product = g.call("matmul", left, right)
    return g.squeeze(product, *[product.rank - 2] * (a.rank == 1), *[product.rank - 1] * (b.rank == 1))


@converts("linear")
def linear(g: Emitter, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product = matmul(g, x, _swap_last(g, weight))
    return product if bias is None else g.call("add", product, bias)


@converts("addmm.default")
def add_product(g: Emitter, term: Tensor | None, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    # PyTorch flattens a linear layer's input. A reshape after the product would keep its readers from fusing.
    rows = g.unflattened(a) if term is None or term.rank < 2 else a
    product = g.scaled(g.call("matmul", rows, b), alpha)
    total = product if term is None or beta == 0 else g.call("add", product, g.scaled(term, beta))
    return g.reshape(total, [a.shape[0], b.shape[1]])


converts("mm.default")(lambda g, a, b: add_product(g, None, a, b))


@converts("convolution")
def convolution(
    g: Emitter,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    strides: Shape,
    padding: Shape,
    dilations: Shape,
    is_transposed: bool,
    extra: Shape,
    groups: int,
) -> Tensor:
    count = x.rank - 2
    strides, padding, dilations, extra = (per_axis(each, count) for each in (strides, padding, dilations, extra))
    after = [cut - more for cut, more in zip(padding, extra, strict=True)] if is_transposed else padding
    if count == 1:
        weight = g.unsqueeze(weight, 2)
        strides, dilations, padding, after = [1, *strides], [1, *dilations], [0, *padding], [0, *after]
    image = g.call(
        "conv_transpose" if is_transposed else "conv",
        g.to_image(x),
        weight,
        *([] if bias is None else [bias]),
        strides=strides,
        dilations=dilations,
        before=padding,
        after=after,
        groups=groups,
    )
    return g.from_image(image, x.rank)


@converts("col2im")
def fold(
    g: Emitter,
    x: Tensor,
    sizes: Shape,
    taps: Sequence[int],
    dilations: Sequence[int],
    padding: Sequence[int],
    strides: Sequence[int],
) -> Tensor:
    taps, dilations, padding, strides = (per_axis(each, 2) for each in (taps, dilations, padding, strides))
    windows = [(sizes[k] + 2 * padding[k] - dilations[k] * (taps[k] - 1) - 1) // strides[k] + 1 for k in range(2)]
    patches = g.reshape(x, [volume(x.shape[:-2]), x.shape[-2] // volume(taps), *taps, *windows])
    image = g.call("fold_patches", patches, sizes=sizes, before=padding, strides=strides, dilations=dilations)
    return image if x.rank == 3 else g.squeeze(image, 0)


def _repeat_heads(g: Emitter, x: Tensor, heads: Size) -> Tensor:
    own, axis = x.shape[-3], x.rank - 3
    if same(own, heads):
        return x
    copies = g.expand(g.unsqueeze(x, axis + 1), replaced(x.shape, axis, own, heads // own))
    return g.reshape(copies, replaced(x.shape, axis, heads))


@converts("scaled_dot_product_attention")
def attention(
    g: Emitter,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    dropout: float,
    is_causal: bool,
    scale: float | None,
    is_grouped: bool,
) -> Tensor:
    """In the steps that the pass recognize-attention looks for."""
    refuse_dropout(dropout)
    if is_grouped:
        k, v = _repeat_heads(g, k, q.shape[-3]), _repeat_heads(g, v, q.shape[-3])
    factor = g.call("pow", g.tensor(q.shape[-1], "float64"), -0.5) if scale is None else scale
    scores = g.scaled(matmul(g, q, _swap_last(g, k)), factor)
    masks = [] if mask is None else [mask]
    if is_causal:
        masks.append(g.call("less_equal", g.positions(k.shape[-2]), g.positions(q.shape[-2], 0, 2)))
    for bias in masks:
        if bias.dtype == "bool":
            bias = g.call("where", bias, g.tensor(0, q.dtype), g.tensor(-math.inf, q.dtype))
        scores = g.call("add", scores, g.tensor(bias, q.dtype))
    return matmul(g, (softmax if mask is None else safe_softmax)(g, scores, -1), v)


@converts("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    g: Emitter,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout: float,
    is_causal: bool,
    mask: Tensor | None,
    scale: float | None,
) -> list[Tensor]:
    return [attention(g, q, k, v, mask, dropout, is_causal, scale, is_grouped=True)]
