"""These tests need PyTorch, whose environment has no pytest. scripts/check_pytorch runs them."""

import unittest

import numpy as np
import torch

import tensorkiln


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def export(function, inputs, dynamic=None):
    return torch.export.export(Function(function).eval(), tuple(inputs), dynamic_shapes=dynamic and (tuple(dynamic),))


def run(model, inputs):
    return model.run({port.name: x.numpy() for port, x in zip(model.inputs, inputs, strict=True)})


class Case(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        self.enterContext(torch.no_grad())

    def check(self, function, inputs, dynamic=None, others=(), tolerance=2e-5):
        """The function gives a dict, so that one library holds many cases."""
        model = tensorkiln.compile(export(function, inputs, dynamic))
        for given in (inputs, *others):
            results = run(model, given)
            expected = torch.utils._pytree.tree_leaves(function(*given))
            for (name, got), want in zip(results.items(), expected, strict=True):
                with self.subTest(name, shape=given[0].shape):
                    want = want.numpy() if isinstance(want, torch.Tensor) else np.array(want)
                    np.testing.assert_allclose(got, want, tolerance, tolerance, strict=True)
        return model
