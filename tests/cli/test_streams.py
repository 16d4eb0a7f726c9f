"""Data that are read as they are needed give what they give from memory."""

import re
import resource
from pathlib import Path

import numpy as np
import pytest

from cli.jobs import dense, part, read_summary, samples, write_job, write_table

RANDOM = np.random.default_rng(9)


def check_same_run(shale, job, ranks, *flags):
    for out, stream in (("held", "false"), ("streamed", "true")):
        shale("train", job, "--out", out, "--set", f"data.stream={stream}", *flags, ranks=ranks)
    assert Path("held/model.safetensors").read_bytes() == Path("streamed/model.safetensors").read_bytes()
    scores = [{k: v for k, v in read_summary(out).items() if re.match("valid|test", k)} for out in ("held", "streamed")]
    assert scores[0] == scores[1] and scores[0]["valid_loss"] > 0


def test_a_table_with_weights_and_held_out_parts(shale):
    x, labels = samples(50)
    np.save("table.npy", np.column_stack([x * 1e-3 + 1e4, labels, RANDOM.random(50)]))
    train = {"table": "table.npy", "target": 5, "weights": 6}
    data = {"train": train, "valid": {"fraction": 0.2}, "test": {"fraction": 0.1}, "normalize": "standard"}
    job = write_job(data=data, dtype="float32", model=[dense(6, "tanh"), {"type": "dropout"}, dense(3)])
    check_same_run(shale, job, 3)
    shale("train", job, "--out", "streamed", "--resume", "--set", "epochs=4")  # the same data, by their fingerprint


def test_masked_sequences_on_a_split_grid(shale):
    x, mask = RANDOM.normal(size=(11, 6, 2)), np.arange(6) != 2
    np.save("mask.npy", mask)
    np.save("lengths.npy", RANDOM.integers(0, 7, 11))
    train = part("train", np.where(mask[:, None], x, np.nan), x[:, ::-1]) | {"lengths": "lengths.npy"}
    data = {"train": train, "valid": {"fraction": 0.3}, "mask": "mask.npy", "normalize_targets": "standard"}
    keys = {"inputs": {"input": {"field": "channels_last"}}, "layout": "domain", "split": [2], "batch": 3}
    check_same_run(shale, write_job(data=data, model=[dense(2)], loss="mse", **keys), 4)


def large_job(x):
    data = {"train": part("train", x, x[:, :1]), "valid": {"fraction": 0.1}, "normalize": "standard"}
    keys = {"inputs": {"input": {"field": "channels_first"}}, "dtype": "float32", "epochs": 1, "batch": 2}
    return write_job(data=data, model=[dense(1)], loss="mse", **keys)


def test_many_windows_and_pieces(shale):
    x = RANDOM.random((10, 8, 360, 360), np.float32)
    check_same_run(shale, large_job(x), 1)
    x[8, 3, 7, 9] = np.nan
    saying = "train_x.npy: sample 8, cell [7, 9] (counting from 0): channel 3 is nan"
    shale.refuses("train", large_job(x), "--out", "run", "--set", "data.stream=true", saying=saying, ranks=2)


def test_data_that_do_not_fit_are_streamed_unasked(shale):
    if shale.sanitized or shale.device != "cpu":
        pytest.skip("the process reserves more addresses than the limit")
    np.lib.format.open_memmap("vast.npy", "w+", np.float32, (4000, 2, 1000, 1000))
    data = {"train": {"series": "vast.npy", "runs": False}}
    job = write_job(data=data, inputs={"input": {"field": "channels_first"}}, model=[dense(2)], loss="mse", batch=1)
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))}
    assert re.search(r"data, streamed +\d+ MB", shale("info", job, **limit).stdout)
    shale.refuses("train", job, "--set", "data.stream=false", saying="the job needs 64", status=1, **limit)


def test_files_that_must_be_read_in_order_are_refused(shale):
    x, labels = samples()
    data = {"train": part("train", np.asfortranarray(x), labels), "stream": True}
    shale.refuses("train", write_job(data=data), saying="train_x.npy: cannot be streamed")
    data["train"] = {"table": write_table("table.csv", None, *x.T, labels), "target": -1}
    shale.refuses("train", write_job(data=data), saying="since it is text")
