"""Each family of converters against eager PyTorch."""

import math

import torch
import torch.nn.functional as F
from harness import Case
from torch import nn

OPEN = torch.export.Dim.DYNAMIC


class Operators(Case):
    def test_elementwise(self):
        def cases(x, y, n):
            return {
                "unary": torch.stack(
                    [x.abs().log2(), x.erfc(), x.exp2(), x.trunc(), x.round(), x.sign(), y.abs().rsqrt(), x.frac()]
                ),
                "binary": torch.stack(
                    [x % y, x.fmod(y), x // y, x.atan2(y), x.add(y, alpha=2), 1 - x, x.lerp(y, 0.3), x.maximum(y)]
                ),
                "powers": torch.stack(
                    [x**2, x**3, x.abs() ** 0.5, x.abs() ** y, 2**x, x.clamp(y, y + 1), x.clamp(max=0)]
                ),
                "integers": torch.stack(
                    [n // 3, n % -3, n.div(-2, rounding_mode="trunc"), n >> 1, n << 2, n & 5, ~n, n**2]
                ),
                "promoted": torch.stack([n / 2, n * 0.5, n + x, n.sin(), (x > 0) * y, torch.where(n > 0, x, 2)]),
                "logic": torch.stack(
                    [n < 0.5, x != y, (x > 0) < (y > 0), x.logical_xor(n), (x > 0) + (y > 0), (x / n).isinf()]
                ),
                "activations": torch.stack(
                    [F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x), F.hardswish(x), F.mish(x)]
                ),
                "more": torch.stack(
                    [F.selu(x), F.celu(x, 2), F.softplus(x, 2, 1), F.leaky_relu(x), F.relu6(x), F.logsigmoid(x)]
                ),
                "signs": torch.stack([x.copysign(y), x.hypot(y), x.sqrt().fmax(y.log()).nan_to_num(), x.signbit()]),
                "decimals": x.round(decimals=1),
                "prelu": F.prelu(x, y[0]),
                "masked": x.masked_fill(n > 0, -math.inf).nan_to_num(0, 1, -1),
                "casts": x.half().float() + x.int() + x.bool(),
                "bits": x.view(torch.int32),
            }

        self.check(cases, [3 * torch.randn(3, 8), torch.randn(3, 8), torch.randint(-9, 9, (3, 8))])

    def test_movement(self):
        def cases(x):
            written = x.clone()
            written[:, 1:3] = 0
            written[0, :, ::2] += 1
            return {
                "slices": (x[1:, -3:, ::2], x[-1, :100, 1:-1], x[:, 2:2]),
                "views": x.permute(2, 0, 1).reshape(6, -1)[None].squeeze(0).expand(2, -1, -1),
                "split": torch.cat([*x.chunk(3, 2)[::-1], torch.empty(0)], 1),
                "unbind": torch.stack(x.unbind(2)[::2], -1),
                "repeat": (x.repeat(2, 1, 2, 1), x.repeat_interleave(2, 1)),
                "turns": (x.flip(0, 2), x.roll((1, -2), (1, 2)), x.roll(5)),
                "pads": [F.pad(x, (2, 1), mode) for mode in ("reflect", "replicate", "circular")],
                "crop": F.pad(x, (-1, 2, 1, 0), value=3.0),
                "triangles": (x.tril(-1), x.diagonal(1, 1, 2)),
                "windows": (x.unfold(2, 3, 2), x.unfold(2, 2, 2)),
                "written": written,
                "made": (torch.arange(x.shape[1], 0, -2), torch.arange(0, 1, 0.3), torch.full((2,), x.shape[0])),
                "sizes": x[:, : x.shape[1] // 2] / math.sqrt(6) * x.shape[0] ** -0.5,
            }

        self.check(cases, [torch.randn(3, 5, 6)], [{0: OPEN, 1: OPEN}], [[torch.randn(4, 8, 6)]])

    def test_indexing(self):
        def cases(x, i, j):
            places = i[:, None, None].expand(3, 2, 6) % 4
            return {
                "index": (x[i], x[:, i, j], x[i, :, j], x[i[:, None], j], x[x > 0], x[:, x[0, :, 0] > 0]),
                "take": (x.index_select(1, j), x.gather(0, places), F.embedding(j, x[0])),
                "put": (
                    x.index_put((i, j), x[0, 0]),
                    x.index_put((j,), x[:3], True),
                    x.index_put((x > 0,), x[0, 0, 0]),
                ),
                "along": (x.index_add(2, j, x[..., :3]), x.index_fill(1, j, 2)),
                "scatter": (x.scatter(0, places, x), x.scatter(0, places, 2.0), x.scatter_add(0, places, x)),
                "reduce": [x.scatter_reduce(0, places, x, how, include_self=False) for how in ("amax", "mean")],
                "masked": x.masked_scatter(x > 0, x * 2),
                "found": ((x > 1).nonzero(), F.one_hot(j, 5), torch.bucketize(x, torch.tensor([-1.0, 0, 1]))),
                "repeated": x[:3].repeat_interleave(j, 0),
                "bags": [
                    F.embedding_bag(i % 5, x[0], torch.tensor([0, 2, 2]), mode=m, padding_idx=4)
                    for m in ("mean", "max")
                ],
                "selected": (x.masked_select(x[0] > 0), x.diagonal_scatter(x[0, :, :4], -1, 2, 0)),
                "strided": x.as_strided((3, 4), (7, 2), 1),
            }

        self.check(cases, [torch.randn(4, 5, 6), torch.tensor([0, -1, 2]), torch.tensor([1, 3, 1])])

    def test_reductions(self):
        def cases(x):
            return {
                "plain": (x.sum(), x.mean((0, 2), True), x.prod(1), x.amax(-1), x.min(), (x > 0).sum(1)),
                "logic": ((x > 1).any(1), (x > -1).all(-1), (x > 9).any()),
                "spread": (x.var(1), x.std((0, 1), correction=0), *torch.var_mean(x, 2), x.logsumexp(1)),
                "norms": (x.norm(dim=1), x.norm(1), F.normalize(x, 3.0), torch.cdist(x, x + 1, 1.0)),
                "positions": (*x.max(1), x.argmin(), x.round().argmax(2, True)),
                "scans": (x.cumsum(1), x.cumprod(2), *x.cummax(1)),
                "order": (*x.topk(2), *x.sort(1), x.round().argsort(dim=2, descending=True, stable=True)),
                "ranks": (*x.kthvalue(2, 1), *x.median(2), x.median(), (x + 1.5).log().median(1)[0]),
                "softmax": (x.softmax(1), x.log_softmax(-1)),
            }

        self.check(cases, [torch.randn(3, 5, 6)])

    def test_products(self):
        weight, bias = torch.randn(7, 8), torch.randn(7)

        def cases(q, k):
            mask = q[:, :1, :, :1] > k[:, :1, None, :, 0] + 1
            return {
                "linear": (F.linear(q, weight, bias), torch.addmm(bias, q.flatten(0, 2), weight.T, beta=2, alpha=3)),
                "matmul": (q @ weight[0], weight[0] @ q.mT, q[:, :2] @ k[0].mT, torch.einsum("bhqd,bgkd->bqk", q, k)),
                "causal": F.scaled_dot_product_attention(q, k, k, is_causal=True, enable_gqa=True),
                "masked": F.scaled_dot_product_attention(q[:, :2], k, k, mask, scale=0.2),
            }

        inputs = [[torch.randn(2, 4, n, 8), torch.randn(2, 2, m, 8)] for n, m in [(5, 6), (1, 9)]]
        self.check(cases, inputs[0], [{2: OPEN}, {2: OPEN}], inputs[1:])

    def test_layers(self):
        layers = {
            1: [
                nn.Conv1d(4, 6, 4, padding="same"),
                nn.ConvTranspose1d(4, 2, 3, 2, 1, 1),
                nn.AvgPool1d(3, 2, 1),
                nn.MaxPool1d(2),
                nn.AdaptiveAvgPool1d(4),
                nn.Upsample(scale_factor=1.5, mode="linear"),
                nn.InstanceNorm1d(4, affine=True),
            ],
            2: [
                nn.Conv2d(4, 6, 3, 2, 2, 2, 2),
                nn.ConvTranspose2d(4, 6, 4, 2, 1, groups=2),
                nn.BatchNorm2d(4),
                nn.GroupNorm(2, 4),
                nn.LayerNorm([7, 9]),
                nn.RMSNorm(9),
                nn.MaxPool2d(3, 2, 1, return_indices=True, ceil_mode=True),
                nn.AvgPool2d(2, 2, 1, True),
                nn.AvgPool2d(3, 2, 1, True, False),
                nn.AdaptiveAvgPool2d((3, 4)),
                nn.AdaptiveMaxPool2d((2, 3)),
                nn.PixelShuffle(2),
                nn.LocalResponseNorm(3),
                nn.Sequential(nn.Unfold(3, 1, 1, 2), nn.Fold((7, 9), 3, 1, 1, 2)),
            ],
            3: [nn.Conv3d(4, 2, 2), nn.ConvTranspose3d(4, 2, 2, 2), nn.MaxPool3d(2), nn.AdaptiveAvgPool3d(1)],
        }
        recurrent = nn.LSTM(9, 3, batch_first=True)
        for layer in [recurrent, *layers[1], *layers[2], *layers[3]]:
            for tensor in layer.eval().requires_grad_(False).state_dict().values():
                tensor.copy_(torch.rand(tensor.shape))

        def cases(*inputs):
            results = {
                f"{type(layer).__name__}_{k}": layer(x) for x in inputs for k, layer in enumerate(layers[x.dim() - 2])
            }
            return results | {"lstm": recurrent(inputs[0][:, :2])[0]}

        self.check(cases, [torch.randn(2, 4, 9), torch.randn(2, 4, 7, 9), torch.randn(1, 4, 3, 4, 5)])

    def test_resampling(self):
        def cases(x, grid):
            return {
                "nearest": [F.interpolate(x, scale_factor=scale) for scale in (2, 1.7, (0.5, 3))],
                "exact": F.interpolate(x, (11, 5), mode="nearest-exact"),
                "linear": [F.interpolate(x, scale_factor=1.5, mode="bilinear", align_corners=a) for a in (False, True)],
                "sized": F.interpolate(x, (x.shape[2] * 2, 1), mode="bilinear"),
                "cubic": F.interpolate(x, (9, 12), mode="bicubic"),
                "smooth": [F.interpolate(x, (3, 4), mode=mode, antialias=True) for mode in ("bilinear", "bicubic")],
                "pooled": (F.adaptive_avg_pool2d(x, 3), F.avg_pool2d(x, 3, 2, 1, True)),
                "sampled": [F.grid_sample(x, grid, *how) for how in samplings],
            }

        samplings = [("bilinear", "zeros", False), ("nearest", "border", True), ("bicubic", "reflection", False)]
        grid = torch.randn(1, 3, 4, 2)
        self.check(
            cases, [torch.randn(1, 2, 7, 9), grid], [{2: OPEN, 3: OPEN}, None], [[torch.randn(1, 2, 10, 8), grid]]
        )
