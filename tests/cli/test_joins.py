"""Products of joined and gathered values, which are taken part by part, and the layer norm after them."""

import numpy as np
import pytest

from cli.jobs import dense, read_tensors, write_job

MODEL = "run/model.safetensors"
RANDOM = np.random.default_rng(5)
NODES, EDGES = RANDOM.normal(size=(30, 40)), RANDOM.integers(0, 30, (2, 200))
ON_EDGES = RANDOM.normal(size=(200, 3))
LAYERS = [
    {"type": "gather", "name": "from"},
    {"type": "gather", "name": "to", "end": "target", "inputs": ["input"]},
    {"type": "concat", "inputs": ["from", "edge_input", "to"]},
    dense(37, "tanh", name="message"),
    {"type": "layer_norm", "name": "norm"},
    {"type": "scatter", "name": "inflow", "reduce": "sum"},
    {"type": "concat", "inputs": ["input", "inflow"]},
    dense(2, name="update"),
]


def job(layers=LAYERS, recompute=False, **keys):
    arrays = {"edges": EDGES.T, "features": NODES, "edge_features": ON_EDGES, "targets": NODES[:, :2], "all": range(30)}
    for name, values in arrays.items():
        np.save(name, values)
    data = {name: f"{name}.npy" for name in arrays if name != "all"} | {"split": {"train": "all.npy"}}
    model = [{"type": "block", "name": "b", "layers": layers, "recompute": recompute}]
    return write_job(data=data, model=model, loss="mse", batch=None, **keys)


def test_values_follow_the_formula(shale):
    shale("train", job(), "--out", "run")
    files = ["--features", "features.npy", "--edges", "edges.npy", "--edge-features", "edge_features.npy"]
    for ranks in (1, 3):
        shale("predict", MODEL, *files, "--out", f"out{ranks}.npy", ranks=ranks)
    w = read_tensors(MODEL)
    x = np.tanh(np.hstack([NODES[EDGES[0]], ON_EDGES, NODES[EDGES[1]]]) @ w["b.message.weight"].T + w["b.message.bias"])
    x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * w["b.norm.weight"] + w["b.norm.bias"]
    inflow = np.eye(30)[EDGES[1]].T @ x
    want = np.hstack([NODES, inflow]) @ w["b.update.weight"].T + w["b.update.bias"]
    np.testing.assert_allclose(np.load("out1.npy"), want, atol=1e-12)
    np.testing.assert_array_equal(np.load("out3.npy"), np.load("out1.npy"))


def test_training_is_that_of_the_whole_products(shale):
    between = {"type": "expr", "expr": "a + 0"}
    shale("train", job([*LAYERS[:3], between, *LAYERS[3:7], between, LAYERS[7]]), "--out", "whole")
    shale("train", job(), "--out", "run", ranks=3)
    for name, want in read_tensors("whole/model.safetensors").items():
        np.testing.assert_allclose(read_tensors(MODEL)[name], want, atol=1e-9)


def test_reproducible_bits_hold_on_any_launch_and_with_recomputation(shale):
    if shale.device != "cpu":
        pytest.skip("a GPU refuses reproducible")
    shale("train", job(reproducible=True, dtype="float32"), "--out", "one")
    shale("train", job(recompute=True, reproducible=True, dtype="float32"), "--out", "run", ranks=3)
    for name, want in read_tensors("one/model.safetensors").items():
        np.testing.assert_array_equal(read_tensors(MODEL)[name], want)


@pytest.mark.parametrize("ranks", [2, 4])
def test_constant_inputs_may_move_before_they_are_read(shale, ranks):
    """What follows from a graph's features alone is computed once, unless it lies in another layout."""
    layers = [
        {"type": "layer_norm", "name": "edges", "inputs": "edge_input"},
        {"type": "scatter", "name": "inflow"},
        {"type": "reduce", "reduce": "max", "name": "largest", "inputs": "input"},
        {"type": "aggregate", "inputs": "input"},
        {"type": "tanh", "name": "near"},
        {"type": "concat", "inputs": ["inflow", "largest", "near"]},
        dense(2),
    ]
    shale("train", job(layers), "--out", "one")
    shale("train", job(layers, layout="element"), "--out", "run", ranks=ranks)
    for name, want in read_tensors("one/model.safetensors").items():
        np.testing.assert_allclose(read_tensors(MODEL)[name], want, atol=1e-9)


def test_a_job_that_starts_on_its_edges_takes_its_own_weights(shale):
    path = job([dense(5, inputs=["edge_input"]), *LAYERS[5:]])
    shale("train", path, "--out", "run")
    files = ["--features", "features.npy", "--edges", "edges.npy", "--edge-features", "edge_features.npy"]
    shale("predict", MODEL, *files, "--out", "want.npy")
    shale("predict", path, "--weights", MODEL, *files, "--out", "got.npy")
    np.testing.assert_array_equal(np.load("got.npy"), np.load("want.npy"))
