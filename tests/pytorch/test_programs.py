"""An exported program's inputs, outputs, sizes and refusals."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from harness import Case, export, run
from torch import nn
from torch.export import Dim

import tensorkiln

KILN = Path(__file__).resolve().parents[2] / "build/kiln"


class Spectrum(nn.Module):
    def forward(self, x):
        return torch.lgamma(x)


class Programs(Case):
    def test_names_types_and_open_sizes(self):
        class Model(nn.Module):
            def forward(self, x, scale, *, extra):
                return {"sum": x * scale + extra["bias"], "rows": x.shape[0], "nothing": None, "x": x}

        x, bias = torch.ones(3, 2).half(), torch.ones(2).half()
        dynamic = {"x": {0: Dim("n")}, "scale": None, "extra": {"bias": None}}
        model = tensorkiln.compile(
            torch.export.export(Model(), (x, 2), {"extra": {"bias": bias}}, dynamic_shapes=dynamic)
        )
        self.assertEqual(
            [port[:3] for port in model.inputs], [("x", "float16", ("x_0", 2)), ("extra_bias", "float16", (2,))]
        )
        results = run(model, [x[:1], bias])
        self.assertEqual(
            {name: y.tolist() for name, y in results.items()}, {"sum": [[3, 3]], "rows": 1, "x_out": [[1, 1]]}
        )
        self.assertEqual(results["sum"].dtype, "float16")

    def test_a_stock_layer_with_an_open_axis(self):
        layer = nn.Sequential(nn.Linear(4, 3))
        program = torch.export.export(layer, (torch.ones(2, 4),), dynamic_shapes=({0: Dim("n")},))
        self.assertEqual(tensorkiln.compile(program).inputs[0][2], ("axis_0_of_input", 4))

    def test_what_eager_refuses_or_does_otherwise_is_refused(self):
        table, x = nn.Embedding(5, 2), torch.randn(2, 3)
        for function, example, dynamic, given, message in [
            (table, torch.tensor([1, 4]), None, torch.tensor([1, -1]), "negative"),
            (lambda i: x.gather(1, i), torch.tensor([[0], [2]]), None, torch.tensor([[0], [-1]]), "negative"),
            (lambda y: y.squeeze(0) + 1, x, [{0: Dim.DYNAMIC}], x[:1], r"squeeze would drop(.|\n)*@harness.py:\d"),
        ]:
            model = self.check(function, [example], dynamic)
            with self.assertRaisesRegex(tensorkiln.Error, message):
                run(model, [given])

    def test_ranges_and_derived_sizes_are_checked(self):
        n = Dim("n", min=3, max=8)
        inputs = [[torch.randn(2 * k), torch.randn(k + 1)] for k in (4, 7)]
        model = self.check(lambda a, b: a.view(-1, 2).sum(1) + b[1:], inputs[0], [{0: 2 * n}, {0: n + 1}], inputs[1:])
        for a, b, message in [(18, 10, "at most 16"), (4, 3, "at least 6"), (9, 5, r"must be 2\*n"), (8, 6, r"n \+ 1")]:
            with self.assertRaisesRegex(tensorkiln.Error, message):
                run(model, [torch.ones(a), torch.ones(b)])

    def test_a_branch_on_a_size_is_checked(self):
        model = self.check(
            lambda x: x + 1 if x.shape[0] % 3 == 0 else x, [torch.ones(6)], [{0: Dim.AUTO}], [[torch.ones(9)]]
        )
        with self.assertRaisesRegex(tensorkiln.Error, r"exported for inputs with .*% 3"):
            run(model, [torch.ones(7)])

    def test_an_index_out_of_range_stops_the_run(self):
        model = self.check(nn.Embedding(5, 2), [torch.tensor([4, 0])])
        with self.assertRaisesRegex(tensorkiln.Error, "(?s)out of range"):
            run(model, [torch.tensor([5, 0])])

    def test_refusals(self):
        x = torch.rand(3, 2)
        unknown = r"(?s)aten.lgamma is not supported.*module 1, at .*test_programs.py:\d+\n +return torch.lgamma.*help"
        programs = {
            unknown: torch.export.export(nn.Sequential(nn.ReLU(), Spectrum()), (x,)),
            r"(?s)changes its own.*eval\(\)": torch.export.export(nn.BatchNorm1d(2), (x,)),
            r"(?s)at random.*eval\(\)": torch.export.export(nn.Dropout(), (x,)),
            "changes its input": export(lambda x: x.add_(1) * 2, [x]),
            "(?s)cond is not supported.*torch.where": export(
                lambda x: torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,)), [x]
            ),
        }
        for message, program in programs.items():
            with self.subTest(message), self.assertRaisesRegex(tensorkiln.Error, message):
                tensorkiln.compile(program)

    def test_files(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        layer, x = nn.Linear(2, 3), torch.randn(4, 2)
        torch.export.save(torch.export.export(layer, (x,)), folder / "good.pt2")
        torch.export.save(torch.export.export(Spectrum(), (x,)), folder / "bad.pt2")
        np.testing.assert_allclose(run(tensorkiln.compile(folder / "good.pt2"), [x])["output"], layer(x), atol=1e-6)

        command = [KILN, "compile", folder / "bad.pt2", "-o", folder / "bad.so"]
        refused = subprocess.run(
            command, env=os.environ | {"KILN_PYTHON": sys.executable}, capture_output=True, text=True
        )
        self.assertNotEqual(refused.returncode, 0)
        self.assertRegex(refused.stderr, r"(?s)^error: the PyTorch operator aten.lgamma.*test_programs.py:\d+")

        (folder / "spoilt.pt2").write_bytes(
            (folder / "good.pt2").read_bytes().replace(b"graph_module", b"graph_nodule")
        )
        with self.assertRaisesRegex(tensorkiln.Error, "(?s)cannot load.*help"):
            tensorkiln.compile(folder / "spoilt.pt2")
