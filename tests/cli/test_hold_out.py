"""Validation and test parts that are a fraction of the training part."""

import numpy as np
import pytest
from jobs import dense, part, read_metrics, read_summary, write_job

COUNT = 20
FRACTIONS = {"valid": {"fraction": 0.25}, "test": {"fraction": 0.1}}

# The model gives 0, so a part's l1 loss is the mean of its targets, and these tell which items it has.
MARKS = 2.0 ** np.arange(COUNT)


def members(shale, data, *flags, layer="dense", **options):
    model = [{"type": layer, "units": 1, "bias": False, "init": "zeros"}]
    job = write_job(data=data, model=model, loss="l1", optimizer={"type": "sgd", "lr": 0}, epochs=1, batch=None)
    shale("train", job, "--out", "run", "--force", *flags, **options)
    summary = read_summary("run")
    counts = {name: COUNT * count / sum(summary["samples"].values()) for name, count in summary["samples"].items()}
    sums = {name: round(summary[f"{name}_loss"] * count) for name, count in counts.items()}
    return {name: {i for i in range(COUNT) if total >> i & 1} for name, total in sums.items()}


def table():
    return {"train": part("train", np.ones(COUNT), MARKS)} | FRACTIONS


def nodes():
    np.save("edges.npy", np.array([np.arange(COUNT - 1), np.arange(1, COUNT)]))
    return {"edges": "edges.npy"} | table()["train"] | FRACTIONS


def snapshots():
    np.save("edges.npy", np.array([[0, 1, 2], [1, 2, 0]]))
    ones = np.ones((COUNT, 3, 1))
    return {"edges": "edges.npy", "train": part("train", ones, ones * MARKS[:, None, None])} | FRACTIONS


@pytest.mark.parametrize("make, layer", [(table, "dense"), (nodes, "gcn"), (snapshots, "gcn")])
def test_fractions_divide_the_items_alike_on_any_launch(shale, make, layer):
    parts = members(shale, make(), layer=layer)
    assert {name: len(items) for name, items in parts.items()} == {"train": 13, "valid": 5, "test": 2}
    assert set.union(*parts.values()) == set(range(COUNT))
    assert members(shale, make(), layer=layer, ranks=3) == parts
    assert members(shale, make(), "--set", "seed=1", layer=layer) != parts
    assert members(shale, make(), "--set", "data.valid.fraction=0.5", layer=layer)["test"] == parts["test"]


def test_normalisation_sees_only_what_stays_for_training(shale):
    kept = sorted(members(shale, table())["train"])
    offset = 1e9 + np.arange(COUNT)  # which a float32 model reads again, in float64
    data = {"train": part("train", offset, np.zeros(COUNT)), "normalize": "standard"} | FRACTIONS
    job = write_job(data=data, model=[{"type": "identity"}], loss="mse", dtype="float32", epochs=1)
    shale("train", job, "--out", "scaled", ranks=2)
    shale("predict", "scaled/model.safetensors", "--features", "train_x.npy", "--out", "y.npy")
    want = (offset - offset[kept].mean()) / offset[kept].std()
    assert np.load("y.npy")[:, 0] == pytest.approx(want, abs=1e-6)
    assert read_summary("scaled")["train_loss"] == pytest.approx(1, rel=1e-5)


def test_plateau_on_a_fraction_survives_a_resume(shale):
    random = np.random.default_rng(0)
    data = {"train": part("train", random.normal(size=(40, 5)), random.normal(size=40)), "valid": {"fraction": 0.3}}
    schedule = {"type": "plateau", "factor": 0.5, "patience": 1, "warmup": 10}
    job = write_job(data=data, model=[dense(30, "tanh"), dense(1)], loss="mse", schedule=schedule, epochs=9)
    shale("train", job, "--out", "whole")
    for epochs in 1, 4, 5, 9:
        shale("train", job, "--out", "run", "--resume", "--set", f"epochs={epochs}")
    whole, resumed = ([(m["learning_rate"], m["valid_loss"]) for m in read_metrics(run)] for run in ("whole", "run"))
    assert resumed == whole and whole[-1][0] < 0.05 / 2


@pytest.mark.parametrize(
    "keys, words",
    [
        ({"valid": {"fraction": 10}}, "below 1"),
        ({"valid": {"fraction": 0.6}, "test": {"fraction": 0.4}}, "leaves none of the 20"),
        ({"valid": {"fraction": 0.1, "features": "x.npy"}}, "either a fraction"),
        ({"valid": {"fracton": 0.1}}, "did you mean 'fraction'"),
    ],
)
def test_bad_fractions_are_refused(shale, keys, words):
    job = write_job(data=table() | keys, model=[dense(1)], loss="mse")
    shale.refuses("train", job, saying=["job.yaml:2", words], ranks=2)


def test_plateau_needs_validation_data(shale):
    shale.refuses("train", write_job(schedule="plateau"), saying="valid")
