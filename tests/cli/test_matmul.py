"""shale matmul, against NumPy."""

import numpy as np
import pytest


@pytest.mark.parametrize(
    ("layout", "ranks", "shape"), [("element", 4, (1, 1, 1)), ("block", 3, (23, 41, 9)), ("column", 2, (4, 0, 3))]
)
def test_product(shale, layout, ranks, shape):
    random = np.random.default_rng(2)
    a, b = (random.integers(1, 9, extents).astype(np.float32) for extents in (shape[:2], shape[1:]))
    np.save("a", a)
    np.save("b", b)
    shale("matmul", "a.npy", "b.npy", "--layout", layout, "--out", "out.npy", ranks=ranks)
    got = np.load("out.npy")
    assert got.dtype == np.float32
    assert got.tolist() == (a @ b).tolist()


def test_bad_factors(shale):
    np.save("a", np.ones((2, 5)))
    np.save("b", np.ones((3, 3), np.int32))
    shale.refuses("matmul", "a.npy", "b.npy", "--out", "out.npy", ranks=2, saying=["a.npy is 2 x 5", "b.npy is 3 x 3"])
    shale.refuses("matmul", "b.npy", "b.npy", "--out", "out.npy", saying="int32")
