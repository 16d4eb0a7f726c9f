"""Time series of fields, plain samples and graphs: windows, rollouts and their scores, against NumPy."""

import base64
import re
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest

from cli.jobs import dense, read_metrics, read_record, read_summary, read_tensors, write_job, write_table

MODEL = "run/model.safetensors"
STILL = {"type": "sgd", "lr": 0}
RANDOM = np.random.default_rng(4)
STATES = RANDOM.normal(size=(3, 7, 2, 4, 5)) * np.reshape([1, 9], (2, 1, 1)) + 3


def array(name, values):
    np.save(name, values)
    return name


def series_job(states=STATES, order="channels_first", data=None, **keys):
    data = {"train": {"series": array("states.npy", states)}, "history": 2, "rollout": 3} | (data or {})
    defaults = {"model": [dense(2, "tanh")], "loss": "mse", "batch": 4, "epochs": 1, "optimizer": STILL}
    return write_job(data=data, inputs={"input": {"field": order}} if order else None, **(defaults | keys))


def windows(runs, history=2, steps=3):
    """The inputs and targets of channels-first states, with the channels last."""
    spans = np.stack([run[t : t + history + steps] for run in runs for t in range(len(run) - history - steps + 1)])
    spans = np.moveaxis(spans, 2, -1)
    return np.concatenate([spans[:, level] for level in range(history)], -1), spans[:, history:]


def roll_out(x, steps, mean=0, deviation=1, mix=lambda x: x):
    weights, states = read_tensors(MODEL), []
    weight, bias = (next(value for key, value in weights.items() if key.endswith(end)) for end in ("weight", "bias"))
    history = weight.shape[1] // len(bias)
    for _ in range(steps):
        scaled = (x - np.tile(mean, history)) / np.tile(deviation, history) if np.ndim(mean) else x
        states.append(np.tanh(mix(scaled) @ weight.T + bias) * deviation + mean)
        x = np.concatenate([x[..., len(bias) :], states[-1]], -1)
    return np.stack(states, 1)


def predict(shale, features, *flags, ranks=1):
    shale("predict", MODEL, "--features", features, "--out", "out.npy", *flags, ranks=ranks)
    return np.load("out.npy")


def rms(errors, axes):
    return np.sqrt((errors**2).mean(axes))


@pytest.mark.parametrize(("ranks", "split"), [(1, None), (4, [2, 1])])
def test_scaled_rollouts_and_their_scores(shale, ranks, split):
    mask = np.arange(20).reshape(4, 5) % 3 > 0
    data = {"normalize": "standard", "normalize_targets": "standard", "mask": array("mask.npy", mask)}
    data["test"] = {"series": array("test.npy", STATES[1]), "runs": False, "rollout": 4}
    job = series_job(np.where(mask, STATES, np.nan), data=data, layout=split and "domain", split=split)
    assert "against" in shale("train", job, "--out", "run", ranks=ranks).stdout
    mean, deviation = STATES[..., mask].mean((0, 1, 3)), STATES[..., mask].std((0, 1, 3))
    np.testing.assert_allclose(read_record(MODEL)["normalization"]["input"]["std"], np.tile(deviation, 2), 1e-12)
    x, y = windows(STATES)
    errors = (roll_out(x, 3, mean, deviation) - y) / deviation
    assert read_metrics("run")[0]["train_loss"] == pytest.approx((errors[:, :, mask] ** 2).mean(), 1e-10)

    x, y = windows(STATES[1:2], steps=4)
    forecast, scores = roll_out(x, 4, mean, deviation), read_summary("run")["rollout"]
    np.testing.assert_allclose(scores["rmse"], rms((forecast - y)[:, :, mask], (0, 2)), 1e-10)
    np.testing.assert_allclose(scores["persistence"], rms((x[:, None, ..., 2:] - y)[:, :, mask], (0, 2)), 1e-10)
    figure = re.search(r"\n  1 +4 +(\S+) +(\S+)\n", shale("evaluate", MODEL, job, ranks=ranks).stdout)
    assert [float(figure[1]), float(figure[2])] == pytest.approx(
        [scores[k][3][1] for k in ("rmse", "persistence")], 1e-5
    )

    # The report's second map is the first channel's forecast, in 254 shades over the truth's range.
    png = base64.b64decode(re.findall(r"base64,([^']+)", Path("run/report.html").read_text())[1])
    assert struct.unpack(">II", png[16:24]) == (5, 4)
    pixels = np.frombuffer(zlib.decompress(png[png.index(b"IDAT") + 4 :]), np.uint8).reshape(4, 6)[::-1, 1:]
    truth = y[0, 3, mask, 0]
    shades = 1 + 254 * np.clip((forecast[0, 3, ..., 0] - truth.min()) / np.ptp(truth), 0, 1)
    np.testing.assert_array_equal(pixels, np.where(mask, np.round(shades), 0))


def test_predictions_start_from_windows_or_from_a_series(shale):
    shale("train", series_job(), "--out", "run")
    x = windows(STATES, steps=0)[0]
    want = np.moveaxis(roll_out(x, 5), -1, 2)
    np.testing.assert_allclose(predict(shale, array("x.npy", np.moveaxis(x, -1, 1)), "--steps", 5), want, 1e-10)
    np.testing.assert_allclose(predict(shale, "states.npy", "--steps", 5, "--layout", "domain", ranks=3), want, 1e-10)
    np.testing.assert_allclose(predict(shale, array("one.npy", STATES[0, :3])), want[:2, 0], 1e-10)
    short = array("short.npy", STATES[0, :1])
    shale.refuses(
        "predict", MODEL, "--features", short, "--out", "o.npy", saying="run of 1 state, and the model starts"
    )
    shale.refuses("predict", MODEL, "--features", "x.npy", "--steps", 2, "--out", "o.csv", saying="several steps")


def test_other_orders_have_the_same_windows(shale):
    shale("train", series_job(np.moveaxis(STATES, 2, -1), "channels_last"), "--out", "run")
    x, y = windows(STATES)
    assert read_metrics("run")[0]["train_loss"] == pytest.approx(((roll_out(x, 3) - y) ** 2).mean(), 1e-10)

    shale("train", series_job(STATES[:, :, 0], "scalar", model=[dense(1, "tanh")]), "--out", "run", "--force")
    x = windows(STATES[:, :, :1], steps=0)[0]
    np.testing.assert_allclose(predict(shale, "states.npy", "--steps", 2), roll_out(x, 2)[..., 0], 1e-10)


def test_a_table_is_a_series_of_plain_samples(shale):
    states = STATES[:, :, :, 0, 0].reshape(-1, 2)
    write_table("orbit.csv", ["t", "v", "u"], range(21), *states.T[::-1])
    data = {"train": {"series": "orbit.csv", "runs": False, "columns": ["u", "v"]}}
    shale("train", series_job(order=None, data=data), "--out", "run", ranks=2)
    x, y = windows([states])
    assert read_metrics("run")[0]["train_loss"] == pytest.approx(((roll_out(x, 3) - y) ** 2).mean(), 1e-10)
    shale("predict", MODEL, "--features", "orbit.csv", "--steps", 2, "--out", "out.csv", ranks=2)
    got = np.genfromtxt("out.csv", delimiter=",", names=True)
    assert got.dtype.names == ("u_1", "v_1", "u_2", "v_2")
    np.testing.assert_allclose(got.tolist(), roll_out(windows([states], steps=0)[0], 2).reshape(20, 4), 1e-10)


def test_variances_are_scored_at_each_step_and_not_fed_back(shale):
    job = series_job(STATES[..., 0, 0], None, model=[dense(4, "softplus")], loss="gaussian_nll")
    shale("train", job, "--out", "run")
    (x, y), weights, losses = windows(STATES[..., 0, 0]), read_tensors(MODEL), []
    for step in range(3):
        mean, variance = np.split(np.logaddexp(0, x @ weights["0.weight"].T + weights["0.bias"]), 2, 1)
        losses.append(0.5 * (np.log(variance) + (mean - y[:, step]) ** 2 / variance))
        x = np.concatenate([x[:, 2:], mean], 1)
    assert read_metrics("run")[0]["train_loss"] == pytest.approx(np.mean(losses), 1e-10)


def test_held_out_parts_share_no_target_with_training(shale):
    # With every state its own number, the scores of persistence and the fitted mean tell which states a part has.
    numbered = np.arange(40.0).reshape(1, 40, 1) ** 2
    data = {"valid": {"fraction": 0.1}, "test": {"fraction": 0.25, "rollout": 1}, "normalize": "standard"}
    shale("train", series_job(numbered, None, data, model=[dense(1)]), "--out", "run")
    assert read_summary("run")["samples"] == {"train": 22, "valid": 2, "test": 10}
    assert read_record(MODEL)["normalization"]["input"]["mean"] == pytest.approx([numbered[0, :26].mean()] * 2)
    assert read_summary("run")["rollout"]["persistence"][0] == pytest.approx(rms(np.diff(numbered[0, 29:], axis=0), 0))

    for run in range(4):
        np.save(f"run{run}.npy", np.full((6 + run, 1), 10.0**run))
    data = {"train": {"series": "run?.npy", "runs": "files"}, "test": {"fraction": 0.25}}
    shale("train", series_job(order=None, data=data, model=[dense(1)]), "--out", "run", "--force", ranks=3)
    summary = read_summary("run")
    assert summary["samples"]["train"] + summary["samples"]["test"] == 2 + 3 + 4 + 5
    assert summary["samples"]["test"] in (2, 3, 4, 5) and summary["rollout"]["persistence"] == [[0]] * 3


def test_rollouts_have_the_same_bits_on_any_launch(shale):
    if shale.device != "cpu":
        pytest.skip("reproducible is for the CPU")
    inner = [{"type": "conv", "channels": 3, "kernel": 3, "padding": "same"}, {"type": "dropout"}, dense(2)]
    keys = {"model": [{"type": "block", "recompute": True, "layers": inner}], "reproducible": True, "epochs": 2}
    job = series_job(dtype="float32", optimizer="adam", micro_batch=3, **keys)
    shale("train", job, "--out", "run")
    shale("train", job, "--out", "other", "--set", "epochs=1", ranks=3)
    shale("train", job, "--out", "other", "--resume", "--set", "data.stream=true", "--set", "layout=domain", ranks=2)
    assert Path(MODEL).read_bytes() == Path("other/model.safetensors").read_bytes()


def ring(nodes):
    return np.stack([np.arange(nodes), (np.arange(nodes) + 1) % nodes], 1)


def test_a_series_on_several_meshes(shale):
    runs = [RANDOM.normal(size=(2, 6, 2, nodes)) for nodes in (5, 8)]
    meshes = [
        {"edges": array(f"edges{i}.npy", ring(run.shape[-1])), "series": array(f"on{i}.npy", run.swapaxes(2, 3))}
        for i, run in enumerate(runs)
    ]
    data = {"train": meshes, "test": meshes[1], "normalize": "standard", "normalize_targets": "standard"}
    job = series_job(order=None, data=data, model=[{"type": "aggregate"}, dense(2, "tanh")], batch=None)
    shale("train", job, "--out", "run", ranks=3)
    states = np.concatenate([np.moveaxis(run, 2, -1).reshape(-1, 2) for run in runs])
    scaling = {"mean": states.mean(0), "deviation": states.std(0), "mix": lambda x: np.roll(x, 1, 1)}
    errors = [roll_out(x, 3, **scaling) - y for x, y in map(windows, runs)]
    losses = np.concatenate([(error / states.std(0)).ravel() ** 2 for error in errors])
    assert read_metrics("run")[0]["train_loss"] == pytest.approx(losses.mean(), 1e-10)
    np.testing.assert_allclose(read_summary("run")["rollout"]["rmse"], rms(errors[1], (0, 2)), 1e-10)

    x = windows(runs[1], steps=0)[0]
    want, flags = roll_out(x, 4, **scaling), ["--edges", "edges1.npy", "--steps", 4]
    np.testing.assert_allclose(predict(shale, "on1.npy", *flags, ranks=2), want, 1e-9)
    np.testing.assert_allclose(predict(shale, array("x.npy", x[0]), *flags), want[0], 1e-9)


def test_snapshots_on_several_meshes(shale):
    meshes, errors = [], []
    for nodes in (4, 7):
        x, y = RANDOM.normal(size=(2, nodes - 2, nodes, 2))
        files = {"edges": ring(nodes), "features": x, "targets": y}
        meshes.append({key: array(f"{key}{nodes}.npy", values) for key, values in files.items()})
    keys = {"model": [{"type": "aggregate"}, dense(2, "tanh")], "loss": "mse", "optimizer": STILL, "batch": None}
    shale("train", write_job(data={"train": meshes}, **keys), "--out", "run", ranks=2)
    for mesh in meshes:
        forecast = roll_out(np.load(mesh["features"]), 1, mix=lambda x: np.roll(x, 1, 1))[:, 0]
        errors += list((forecast - np.load(mesh["targets"])).ravel() ** 2)
    assert read_metrics("run")[0]["train_loss"] == pytest.approx(np.mean(errors), 1e-10)
    assert read_summary("run")["steps"] == 3 * (2 + 5)


@pytest.mark.parametrize(
    ("keys", "saying"),
    [
        ({"model": [dense(3)]}, "a state has 2 channels, but the last layer has 3"),
        ({"model": [{"type": "conv", "channels": 2, "kernel": 2}]}, "cannot be fed back"),
        ({"loss": "bce_with_logits"}, "the loss of a regression"),
        ({"data": {"rollout": 6}}, "the longest run has 7 states for train; history and rollout need 8"),
        (
            {"states": np.where(STATES[2, 5, 1, 3, 0] == STATES, np.inf, STATES)},
            "run 2, time 5, cell [3, 0], channel 1",
        ),
        ({"data": {"train": {"features": "states.npy", "targets": "states.npy"}}}, "history is for a time series"),
    ],
)
def test_what_cannot_be_rolled_out_is_refused(shale, keys, saying):
    shale.refuses("train", series_job(**keys), "--out", "run", saying=saying, ranks=2)
