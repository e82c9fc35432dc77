"""Random graphs give ONNX's reference answer, whichever passes run. KILN_RANDOM_GRAPHS sets how many are tried."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import tensorkiln
from random_graph import random_model

SEEDS = range(int(os.environ.get("KILN_RANDOM_GRAPHS", "10")))
KILN = Path(__file__).resolve().parents[2] / "build/kiln"
PASSES = [
    entry["name"] for entry in json.loads(subprocess.check_output([KILN, "inspect", "--passes", "--json"]))["passes"]
]


def check(seed: int, disabled_passes: list[str]) -> None:
    model = random_model(seed)
    compiled = tensorkiln.compile(model, disabled_passes=disabled_passes)
    batch, *sizes = model.graph.input[0].type.tensor_type.shape.dim
    for count in (1, 3) if batch.dim_param else (1,):
        feeds = {"x": np.random.default_rng(seed).standard_normal((count, *(s.dim_value for s in sizes)), np.float32)}
        expected: Any = ReferenceEvaluator(model).run(None, feeds)
        for (name, got), wanted in zip(compiled.run(feeds).items(), expected, strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=2e-4, err_msg=name, strict=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_with_every_pass(seed: int) -> None:
    check(seed, [])


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 5])
def test_with_no_pass(seed: int) -> None:
    check(seed, PASSES)


@pytest.mark.parametrize("name", PASSES)
@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 5])
def test_without_one_pass(seed: int, name: str) -> None:
    check(seed, [name])
