"""shale apply, against NumPy."""

import numpy as np
import pytest


@pytest.mark.parametrize(("layout", "ranks"), [("row", 1), ("element", 4), ("cyclic:3x2", 3)])
def test_expression_with_repeated_vectors(shale, layout, ranks):
    random = np.random.default_rng(1)
    a, b, c = (random.normal(size=shape) for shape in [(11,), (11, 7), (1, 7)])
    for name, values in zip("abc", (a, b, c), strict=True):
        np.save(name, values)
    shale("apply", "-a * b + c", "a.npy", "b.npy", "c.npy", "--layout", layout, "--out", "out.npy", ranks=ranks)
    np.testing.assert_array_equal(np.load("out.npy"), -a[:, None] * b + c)


def test_a_column_and_a_row_make_a_table_of_their_dtype(shale):
    np.save("a", np.float32([1, 2, 3]))
    np.save("b", np.float32([[10, 20]]))
    shale("apply", "a * b", "a.npy", "b.npy", "--out", "out.npy", ranks=2)
    got = np.load("out.npy")
    assert got.dtype == np.float32
    assert got.tolist() == [[10, 20], [20, 40], [30, 60]]


def test_integers_are_compared_exactly_and_not_computed_with(shale):
    np.save("a", np.int64([[2**53 + 1, 2**53]]))
    np.save("b", np.int64([[2**53, 2**53]]))
    shale("apply", "a > b", "a.npy", "b.npy", "--out", "out.npy")
    assert np.load("out.npy").tolist() == [[1, 0]]
    shale.refuses("apply", "sqrt(a)", "a.npy", "--out", "out.npy", saying="sqrt")
    shale("apply", "a / 2", "b.npy", "--read", "dtype: float64", "--out", "out.npy")
    assert np.load("out.npy").tolist() == [[2**52, 2**52]]


def test_bad_input_writes_nothing(shale):
    np.save("a", np.ones((17, 3)))
    np.save("b", np.ones((19, 3)))
    np.save("c", np.ones((17, 3), np.float32))
    shale.refuses("apply", "a + b", "a.npy", "b.npy", "--out", "out.npy", ranks=2, saying=["b.npy", "17 x 3", "19 x 3"])
    shale.refuses("apply", "a + b", "a.npy", "c.npy", "--out", "out.npy", saying=["float32", "float64"])
    shale.refuses("apply", "a", "a.npy", "--layout", "blocks", "--out", "out.npy", saying=["'blocks'", "'block'"])
    assert not (shale.folder / "out.npy").exists()
