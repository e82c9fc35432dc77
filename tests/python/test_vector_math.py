"""Log, Pow and the trigonometric functions, against float64, to the error that docs/reference/limits.md states."""

import numpy as np
import pytest

import tensorkiln
from node_graph import NodeGraph

FUNCTIONS = {
    "Log": np.log,
    "Sin": np.sin,
    "Cos": np.cos,
    "Tan": np.tan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Atan": np.arctan,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
}
SPECIAL = [0, 1e-45, 1e-30, 0.5, 1, 2, 3, 10, 88.7, 89.4, 2**20, 2**20 + 1, 2**24 + 2, 3e38, np.inf, np.nan]
TARGETS = [("native", None), ("x86-64-v2", None), ("aarch64", "qemu")]


def samples(seed):
    random = np.random.default_rng(seed)
    any_bits = random.integers(0, 2**32, 5001, np.uint32).view(np.float32)
    parts = [SPECIAL, np.arange(4000) * np.pi / 2, 1 + np.arange(-50, 50) * 2.0**-23, random.uniform(0, 4, 5000)]
    positive = np.concatenate(parts).astype(np.float32)
    return np.concatenate([positive, -positive, any_bits])


def assert_rounded_once(got, exact, name):
    nearest = exact.astype(np.float32)
    is_ordinary = np.isfinite(nearest) & (abs(exact) > 1.2e-38)
    np.testing.assert_allclose(got[is_ordinary], exact[is_ordinary], rtol=7e-8, err_msg=name)
    np.testing.assert_allclose(got[~is_ordinary], nearest[~is_ordinary], rtol=0, atol=1.5e-45, err_msg=name)
    is_number = ~np.isnan(exact)
    np.testing.assert_array_equal(np.signbit(got[is_number]), np.signbit(exact[is_number]), name)


def outputs_of(g, target, on, folder):
    tensorkiln.compile(g.model(), folder / "m.so", target=target)
    return list(tensorkiln.load(folder / "m.so", on=on).run(g.feeds).values())


@pytest.mark.parametrize(("target", "on"), TARGETS)
@np.errstate(all="ignore")
def test_functions_of_one_operand(target, on, tmp_path):
    g, x = NodeGraph(), samples(0)
    g.input("x", x, ["n"])
    for op in FUNCTIONS:
        g(op, "x")
    for (op, exact), got in zip(FUNCTIONS.items(), outputs_of(g, target, on, tmp_path), strict=True):
        assert_rounded_once(got, exact(x.astype(np.float64)), op)


@pytest.mark.parametrize(("target", "on"), TARGETS)
@np.errstate(all="ignore")
def test_powers(target, on, tmp_path):
    special = np.float32([*SPECIAL, *np.negative(SPECIAL)])
    bases, exponents = (np.ravel(grid) for grid in np.meshgrid(special, special))
    x = np.concatenate([bases, samples(1)])
    y = np.concatenate([exponents, np.random.default_rng(2).permutation(samples(2))])
    g = NodeGraph()
    g("Pow", g.input("x", x), g.input("y", y))
    constants = [4, -2, 6, 7, 0.5, -0.75]
    for constant in constants:
        g("Pow", "x", np.array(constant, np.float32))
    for exponent, got in zip([y, *constants], outputs_of(g, target, on, tmp_path), strict=True):
        assert_rounded_once(got, np.power(x.astype(np.float64), np.full(x.shape, exponent, np.float64)), "Pow")


def test_a_whole_power_is_exact():
    bases, exponents = (np.ravel(grid) for grid in np.meshgrid(np.arange(-11, 12), np.arange(7)))
    g = NodeGraph()
    g("Pow", g.input("x", np.float32(bases)), g.input("y", np.float32(exponents)))
    (got,) = g.run().values()
    np.testing.assert_array_equal(got, bases**exponents)
