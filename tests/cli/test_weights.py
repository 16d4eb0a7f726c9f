"""A layer's key `weights` as a mapping of arrays."""

from pathlib import Path

import numpy as np
import pytest
from jobs import dense, read_tensors, write_job, write_tensors

RANDOM = np.random.default_rng(0)
W, B, V, C, X = (RANDOM.normal(size=shape) for shape in [(3, 4), 3, (2, 3), 2, (5, 4)])


def job_with(*layers, path="job.yaml", **keys):
    return write_job(path, data=None, loss=None, optimizer=None, epochs=None, batch=None, model=list(layers), **keys)


@pytest.mark.parametrize("ranks, layout", [(1, "column"), (3, "element")])
def test_arrays_of_any_format_beside_the_job(shale, ranks, layout):
    Path("net").mkdir()
    np.savez("net/all.npz", A0=W.T.copy(), other=X)
    np.savetxt("net/b.csv", B[None], delimiter=",")
    np.savetxt("net/v.csv", V, delimiter=",")
    write_tensors("net/c.safetensors", {"c": C, "other": B})
    np.save("x.npy", X)
    first = dense(3, "tanh", weights={"weight": {"file": "all.npz:A0", "transpose": True}, "bias": "b.csv"})
    block = {"type": "block", "layers": [dense(2)], "weights": {"0.weight": "v.csv", "0.bias": "c.safetensors:c"}}
    job = job_with(first, block, path="net/job.yaml", layout=layout)
    shale("predict", job, "--features", "x.npy", "--out", "y.npy", ranks=ranks)
    np.testing.assert_allclose(np.load("y.npy"), np.tanh(X @ W.T + B) @ V.T + C, rtol=1e-12)


def test_training_starts_from_arrays_of_more_axes(shale):
    arrays = {"kernel": RANDOM.normal(size=(2, 3, 2)), "places": RANDOM.normal(size=(3, 2)), "pair": C * C}
    np.savez("a.npz", x=RANDOM.normal(size=(6, 3, 4)), y=RANDOM.normal(size=(6, 2, 3)), **arrays)
    norm = dict.fromkeys(["weight", "bias", "running_mean", "running_var"], "a.npz:pair")
    model = [
        {"type": "conv", "channels": 2, "kernel": 2, "bias": False, "weights": {"weight": "a.npz:kernel"}},
        {"type": "position", "weights": {"weight": "a.npz:places"}},
        {"type": "batch_norm", "momentum": 0, "weights": norm},
    ]
    data, inputs = {"train": {"features": "a.npz:x", "targets": "a.npz:y"}}, {"input": {"field": "channels_first"}}
    job = write_job(data=data, inputs=inputs, model=model, loss="mse", optimizer={"type": "sgd", "lr": 0})
    shale("train", job, "--out", "run", ranks=2)
    stored = read_tensors("run/model.safetensors")
    for name, key in {"0.weight": "kernel", "1.weight": "places", "2.running_var": "pair"}.items():
        np.testing.assert_array_equal(stored[name], arrays[key])


@pytest.mark.parametrize(
    "weights, saying",
    [
        ({"weight": "a.npz:wt", "bias": "a.npz:b"}, ["a.npz:wt", "[4, 3]", "'0.weight' needs [3, 4]", "add transpose"]),
        ({"weight": "a.npz:w"}, ["job.yaml:2", "lacks 'bias'"]),
        ({"weight": "a.npz:w", "bais": "a.npz:b"}, ["no weight 'bais'", "did you mean 'bias'"]),
        ({"weight": {"file": "a.npz:w", "transposed": True}}, ["unknown key 'transposed'"]),
        ({"weight": "a.npz:w", "bias": "a.npz:nan"}, ["a.npz:nan", "NaN"]),
        (["a.npz:w"], ["weights is a list"]),
    ],
)
def test_refusals(shale, weights, saying):
    np.savez("a.npz", w=W, wt=W.T, b=B, nan=B * np.nan, x=X)
    job = job_with(dense(3, weights=weights))
    shale.refuses("predict", job, "--features", "a.npz:x", "--out", "y.npy", saying=saying)
