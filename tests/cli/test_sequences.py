"""Recurrent, attention and Fourier layers against NumPy, by PyTorch's names; lengths and weights from files."""

import shutil
import sys

import numpy as np
import pytest
from jobs import dense, part, read_summary, read_tensors, write_job

from support.built import ROOT, run

MODEL = "run/model.safetensors"


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def recur(weights, name, x):
    """`name` has a place for a weight's own name."""
    state = cell = np.zeros(weights[name.format("weight_hh")].shape[1])
    for step in x:
        given = weights[name.format("weight_ih")] @ step + weights[name.format("bias_ih")]
        held = weights[name.format("weight_hh")] @ state + weights[name.format("bias_hh")]
        if len(held) == 4 * len(state):
            entry, forget, new, out = np.split(given + held, 4)
            cell = sigmoid(forget) * cell + sigmoid(entry) * np.tanh(new)
            state = sigmoid(out) * np.tanh(cell)
        else:
            reset, keep, _ = np.split(sigmoid(given + held), 3)
            state = keep * state + (1 - keep) * np.tanh(np.split(given, 3)[2] + reset * np.split(held, 3)[2])
        yield state


def attend(weights, name, x, heads, causal):
    mixed = x @ weights[f"{name}.in_proj_weight"].T + weights[f"{name}.in_proj_bias"]
    queries, keys, values = mixed.reshape(len(x), 3, heads, -1).transpose(1, 2, 0, 3)
    shares = np.exp(queries @ keys.swapaxes(1, 2) / np.sqrt(queries.shape[2]))
    shares = np.tril(shares) if causal else shares
    joined = (shares / shares.sum(2, keepdims=True) @ values).swapaxes(0, 1).reshape(x.shape)
    return joined @ weights[f"{name}.out_proj.weight"].T + weights[f"{name}.out_proj.bias"]


def forward(weights, ids):
    x = weights["0.weight"][ids] + weights["1.weight"][: len(ids)]
    x = np.hstack([list(recur(weights, "2.{}_l0", x)), list(recur(weights, "2.{}_l0_reverse", x[::-1]))[::-1]])
    x = np.array(list(recur(weights, "3.{}_l1", recur(weights, "3.{}_l0", x))))
    return attend(weights, 5, attend(weights, 4, 4 * x, 2, False), 1, True)


@pytest.mark.parametrize("dtype, tolerance", [("float64", 1e-12), ("float32", 1e-5)])
def test_sequences_with_lengths_match_numpy(shale, dtype, tolerance):
    cells = 150 if shale.device == "cpu" else 12
    generator, lengths = np.random.default_rng(0), np.array([cells, 3, 0, cells - 7, 1])
    valid = np.arange(cells) < lengths[:, None]
    ids, y = np.where(valid, generator.integers(0, 7, valid.shape), -1), generator.normal(size=(*valid.shape, 10))
    np.savetxt("lengths.txt", lengths, "%d")
    files = part("train", ids, np.where(valid[..., None], y, np.nan)) | {"lengths": "lengths.txt"}
    model = [
        {"type": "embedding", "count": 7, "channels": 3},
        {"type": "position"},
        {"type": "lstm", "units": 5, "bidirectional": True},
        {"type": "gru", "units": 10, "layers": 2, "activation": "4 * a"},
        {"type": "attention", "heads": 2},
        {"type": "attention", "causal": True},
    ]
    data = {"train": files, "test": files, "normalize": "standard"}
    job = write_job(
        inputs={"input": {"field": "scalar"}}, data=data, model=model, loss="mse", batch=2, epochs=1, dtype=dtype
    )
    shale("train", job, "--out", "run", ranks=3)

    expected, weights = np.zeros_like(y), read_tensors(MODEL)
    for row in np.flatnonzero(lengths):
        expected[row, : lengths[row]] = forward(weights, ids[row, : lengths[row]])
    predict = ["predict", MODEL, "--features", "train_x.npy", "--out", "out.npy"]
    shale(*predict, "--lengths", "lengths.txt", "--layout", "domain", ranks=2)
    np.testing.assert_allclose(np.load("out.npy"), expected, atol=tolerance)
    assert read_summary("run")["test_loss"] == pytest.approx(np.mean((expected - y)[valid] ** 2), rel=tolerance)

    shale.refuses(*predict, saying=["train_x.npy: sample 1, cell [3]", "the id -1"], ranks=2)
    np.savetxt("lengths.txt", [1, 1, 0, cells + 1, 1], "%d")
    shale.refuses("train", job, "--out", "other", saying=["lengths.txt: row 3", f"from 0 to {cells}"], ranks=2)


def test_ids_past_float32_stay_apart(shale):
    if shale.device != "cpu":
        pytest.skip("too large for the emulator")
    ids = np.array([[2**24, 2**24 + 1, 5]])
    model = [{"type": "embedding", "count": 2**24 + 2, "channels": 1, "frozen": True}, dense(1)]
    job = write_job(
        inputs={"input": {"field": "scalar"}},
        data={"train": part("train", ids, np.zeros((1, 3, 1)))},
        model=model,
        loss="mse",
        epochs=1,
        dtype="float32",
    )
    shale("train", job, "--out", "run")
    shale("predict", MODEL, "--features", "train_x.npy", "--out", "out.npy")
    weights = read_tensors(MODEL)
    np.testing.assert_allclose(
        np.load("out.npy"), weights["0.weight"][ids] * weights["1.weight"] + weights["1.bias"], atol=1e-6
    )


def filtered(weight, x):
    rows, columns = np.r_[:2, -2:0][:, None], np.arange(4)
    mixed = np.zeros((len(x), weight.shape[1], x.shape[2], x.shape[3] // 2 + 1), complex)
    mixed[..., rows, columns] = np.einsum("niyx,ioyx->noyx", np.fft.rfft2(x)[..., rows, columns], weight @ [1, 1j])
    return np.fft.irfft2(mixed, x.shape[2:])


@pytest.mark.parametrize("reproducible", [False, True])
def test_a_fourier_layer_matches_the_fft_on_other_grids(shale, reproducible):
    if reproducible and shale.device != "cpu":
        pytest.skip("reproducible needs the CPU")
    generator = np.random.default_rng(0)
    data = {"train": part("train", generator.normal(size=(3, 2, 4, 6)), generator.normal(size=(3, 3, 4, 6)))}
    job = write_job(
        inputs={"input": {"field": "channels_first"}},
        data=data,
        model=[{"type": "spectral", "channels": 3, "modes": [2, 4]}],
        loss="mse",
        reproducible=reproducible,
    )
    shale("train", job, "--out", "run")
    predict = ["predict", MODEL, "--features", "new.npy", "--out"]
    for grid in (4, 6), (9, 13):
        np.save("new.npy", x := generator.normal(size=(3, 2, *grid)))
        shale(*predict, "out.npy", "--layout", "domain", "--split", "1x2", ranks=4)
        np.testing.assert_allclose(np.load("out.npy"), filtered(read_tensors(MODEL)["0.weight"], x), atol=1e-13)
    shale(*predict, "alone.npy")
    assert np.array_equal(np.load("alone.npy"), np.load("out.npy")) == reproducible or shale.device != "cpu"

    np.save("new.npy", x[..., :3, :])
    shale.refuses(*predict, "out.npy", saying=["layer '0'", "2 x 4 modes", "3 x 13 cells"])


def test_outputs_have_sample_weights_of_their_own(shale):
    generator = np.random.default_rng(0)
    x, y, weights = generator.normal(size=(9, 2)), generator.normal(size=(2, 9, 1)), generator.integers(0, 3, 9)
    np.savez("all.npz", x=x, a=np.where(weights[:, None], y[0], np.nan), b=y[1], weights=weights)
    files = {
        "features": "all.npz:x",
        "targets": {"a": "all.npz:a", "b": "all.npz:b"},
        "weights": {"a": "all.npz:weights"},
    }
    model = [dense(1, name="a"), dense(1, name="b", inputs=["input"])]
    job = write_job(data={"train": files, "test": files}, model=model, outputs=["a", "b"], loss="mse", micro_batch=2)
    shale("train", job, "--out", "run", ranks=2)
    found = read_tensors(MODEL)
    a, b = (
        (x @ found[f"{name}.weight"].T + found[f"{name}.bias"] - targets)[:, 0] ** 2 for name, targets in zip("ab", y)
    )
    assert read_summary("run")["test_loss"] == pytest.approx(np.average(a, weights=weights) + b.mean(), rel=1e-12)


@pytest.mark.parametrize("example, epochs, most", [("poisson", 150, 0.005), ("columns", 1, 0.05), ("fno", 3, 0.05)])
@pytest.mark.usefixtures("unsanitized")
def test_examples_learn(shale, example, epochs, most):
    if shale.device != "cpu":
        pytest.skip("too long for the emulator")
    shutil.copy(ROOT / "examples" / example / "job.yaml", ".")
    run(sys.executable, shutil.copy(next((ROOT / "examples" / example).glob("make_*.py")), "."))
    shale("train", "job.yaml", "--out", "run", "--set", f"epochs={epochs}", "--threads", 1)
    assert read_summary("run")["test_rmse"] < most


def test_a_first_state_is_a_plain_sample_of_the_right_width(shale):
    x = np.zeros((4, 5, 3))
    pool = {"type": "global_pool", "name": "pooled"}
    for state, saying in [("pooled", "a plain sample of width 3; expected a plain sample of 2"), ("input", "a field")]:
        model = [pool, {"type": "gru", "units": 2, "inputs": ["input", state]}]
        data = {"train": part("train", x, x[..., :2])}
        job = write_job(inputs={"input": {"field": "channels_last"}}, data=data, model=model, loss="mse")
        shale.refuses("info", job, saying=f"its first state '{state}' is {saying}")
