"""torch.compile with our backend."""

import warnings
from unittest import mock

import torch
import torch.nn.functional as F
from harness import Case, Function
from torch import nn

from tensorkiln._torch import segments
from tensorkiln._torch.backend import compile_module


class Backend(Case):
    def setUp(self):
        super().setUp()
        torch.compiler.reset()
        self.compiles = self.enterContext(mock.patch.object(segments, "compile", wraps=segments.compile))
        self.enterContext(warnings.catch_warnings())
        warnings.filterwarnings("error", "tensorkiln")

    def agree(self, module, *calls, **settings):
        compiled = torch.compile(module, backend=compile_module, **settings)
        for x in calls:
            torch.testing.assert_close(compiled(x), module(x), rtol=1e-4, atol=1e-5)
        return compiled

    def test_a_network_is_one_library(self):
        layers = [
            nn.Conv2d(3, 4, 3),
            nn.BatchNorm2d(4),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Upsample(scale_factor=2),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(4, 2),
        ]
        self.agree(nn.Sequential(*layers).eval(), torch.randn(1, 3, 8, 8), torch.randn(1, 3, 8, 8))
        self.assertEqual(self.compiles.call_count, 1)

    def test_pytorchs_fused_transformer_layers(self):
        after = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
        before = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True, norm_first=True).eval()
        padding, future = torch.arange(5) > torch.tensor([[2], [4]]), torch.ones(5, 5).triu(1).bool()

        def encode(x):
            x = before(after(x, src_key_padding_mask=padding), future)
            return after.self_attn(x, x, x, key_padding_mask=padding, need_weights=False)[0]

        self.agree(encode, torch.randn(2, 5, 8))

    def test_open_sizes_compile_once(self):
        layer = nn.Linear(8, 8)

        def attend(x):
            heads = layer(x).view(x.shape[0], -1, 2, 4).transpose(1, 2)
            return F.scaled_dot_product_attention(heads, heads, heads, is_causal=True) / x.shape[1], x.shape[1] + 1

        self.agree(attend, torch.randn(3, 5, 8), torch.randn(4, 7, 8), dynamic=True)
        self.assertEqual(self.compiles.call_count, 1)

    def test_pytorch_runs_what_we_cannot(self):
        module = nn.Sequential(nn.Linear(4, 4), Function(lambda x: torch.fft.rfft(x.T).abs().lgamma()), nn.Tanh())
        with self.assertWarnsRegex(
            RuntimeWarning, r"(?s)leaves 3 operators.*aten.lgamma \(module 1, at .*test_backend.py"
        ):
            self.agree(module, torch.randn(6, 4))
        self.assertEqual(self.compiles.call_count, 2)

    def test_a_changed_weight_is_never_stale(self):
        layer, x = nn.Linear(3, 2), torch.randn(2, 3)
        compiled = self.agree(layer, x)
        for _ in range(3):
            layer.weight.data.numpy()[0, 0] += 1
            torch.testing.assert_close(compiled(x), layer(x))
        self.assertEqual(self.compiles.call_count, 2)

    def test_frozen_weights_still_follow_load_state_dict(self):
        layer, x = nn.Linear(3, 2), torch.randn(2, 3)
        compiled = self.agree(layer, x, options={"frozen": True})
        layer.load_state_dict(nn.Linear(3, 2).state_dict())
        torch.testing.assert_close(compiled(x), layer(x))

    def test_views_strides_and_writes_are_kept(self):
        def function(x):
            x.add_(1)
            doubled = x.T * 2
            return doubled, doubled[1:], x[0], (x + 1)[1:].as_strided((2,), (3,)).bfloat16()

        ours, theirs = torch.arange(12.0).view(3, 4), torch.arange(12.0).view(3, 4)
        with self.assertWarnsRegex(RuntimeWarning, "as_strided"):
            results = torch.compile(function, backend=compile_module)(ours)
        torch.testing.assert_close((results, ours), (function(theirs), theirs), check_stride=True)
        self.assertEqual(results[2].data_ptr(), ours.data_ptr())
        self.assertEqual(results[1].untyped_storage().data_ptr(), results[0].data_ptr())

    def test_gradients_come_from_pytorch(self):
        layer = nn.Linear(3, 1)
        with torch.enable_grad(), self.assertWarnsRegex(RuntimeWarning, "no gradients"):
            torch.compile(layer, backend=compile_module)(torch.ones(3)).backward()
        self.assertEqual(layer.weight.grad.tolist(), [[1, 1, 1]])
