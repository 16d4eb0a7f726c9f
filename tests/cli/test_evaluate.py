"""shale evaluate, and predict --probabilities, against NumPy."""

import csv

import numpy as np
import pytest
from jobs import (
    cross_entropy,
    dense,
    forward,
    part,
    read_summary,
    read_tensors,
    samples,
    write_job,
    write_table,
    write_tensors,
)
from numpy.testing import assert_allclose

MODEL = "run/model.safetensors"


def scores(shale, *arguments, **options):
    """The first line, and the figures of each row of the table."""
    title, header, *rows = shale("evaluate", *arguments, **options).stdout.splitlines()
    keys = header.split()[1:]
    return title, {
        name: {key: float(text) for key, text in zip(keys, figures) if text != "-"}
        for name, *figures in map(str.split, rows)
    }


def near(value):
    return pytest.approx(value, rel=1e-5)


def test_each_part_is_scored_with_the_stored_normalisation(shale):
    parts = {"train": samples(), "valid": samples(11, seed=1), "test": samples(3, seed=2)}
    data = {name: part(name, *arrays) for name, arrays in parts.items()}
    shale("train", write_job(data=data | {"normalize": "standard"}), "--out", "run")
    weights, train = read_tensors(MODEL), parts["train"][0]
    other = write_job("other.yaml", data=data, model=[dense(3)], dtype="float32")
    for name, (x, y) in parts.items():
        logits = forward(weights, (x - train.mean(0)) / train.std(0))
        want = {"loss": near(cross_entropy(logits, y).mean()), "accuracy": near((logits.argmax(1) == y).mean())}
        assert scores(shale, MODEL, other, "--part", name, ranks=4) == (f"{name}: {len(y)} samples", {"all": want})
    assert scores(shale, MODEL, "job.yaml")[1]["all"]["loss"] == near(read_summary("run")["test_loss"])


def test_new_table_alone_is_matched_by_names_and_scored_by_target(shale):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(20, 2)), random.normal(size=(20, 2)) * [1, 100]
    table = write_table("train.csv", ["a", "b", "u", "v"], *x.T, *y.T)
    data = {"train": {"table": table, "target": ["u", "v"]}, "normalize_targets": "standard"}
    shale("train", write_job(data=data, model=[dense(2)], loss="mse"), "--out", "run")
    shale("predict", MODEL, "--features", table, "--out", "y.npy")
    squares = ((np.load("y.npy") - y) ** 2).mean(0)

    new = write_table("new.csv", ["v", "b", "u", "a"], y[:, 1], x[:, 1], y[:, 0], x[:, 0])
    job = write_job("new.yaml", data={"test": {"table": new, "target": ["v", "u"]}}, model=None, loss="mse")
    title, rows = scores(shale, MODEL, job, ranks=2)
    assert title == "test: 20 samples" and rows["all"]["rmse"] == near(np.sqrt(squares.mean()))
    for name, square, variance in zip("uv", squares, y.var(0)):
        assert rows[name] == {"rmse": near(np.sqrt(square)), "r2": near(1 - square / variance)}


def test_state_dict_takes_the_jobs_layers(shale):
    x, y = samples()
    weights = {"0.weight": np.eye(3, 5), "0.bias": np.zeros(3)}
    _, rows = scores(shale, write_tensors("net.safetensors", weights), write_job(model=[dense(3)]))
    assert rows["all"]["loss"] == near(cross_entropy(x[:, :3], y).mean())


def test_graph_is_scored_as_in_training(shale):
    data = {"generate": "mesh", "size": 64, "features": 4, "classes": 3}
    shale("train", write_job(data=data, model=[{"type": "gcn", "units": 3}], batch=None), "--out", "run")
    assert scores(shale, MODEL, "job.yaml", ranks=3)[1]["all"]["loss"] == near(read_summary("run")["test_loss"])


def test_mistakes_in_evaluate_are_named(shale):
    shale("train", write_job(), "--out", "run")
    shale.refuses("evaluate", MODEL, "job.yaml", "--part", "test", saying="has no test data", ranks=2)
    shale.refuses("evaluate", MODEL, "job.yaml", "--part", "tset", saying="test")
    shale.refuses("evaluate", "job.yaml", MODEL, saying="is a model; expected a job file")
    narrow = write_job("narrow.yaml", data={"test": part("narrow", *samples(width=4))})
    shale.refuses("evaluate", MODEL, narrow, saying=["narrow_x.npy", "5"], ranks=2)


def probabilities(shale, out="p.npy", **options):
    shale("predict", MODEL, "--features", "train_x.npy", "--out", out, "--probabilities", **options)
    return np.load(out) if out.endswith(".npy") else list(csv.DictReader(shale.folder.joinpath(out).open()))


def test_probabilities_follow_the_loss(shale):
    x, y = samples()
    shale("train", write_job(), "--out", "run")
    powers = np.exp(forward(read_tensors(MODEL), x))
    assert_allclose(probabilities(shale, ranks=3), powers / powers.sum(1, keepdims=True), rtol=1e-12)

    data = {"train": part("train", x, np.eye(3)[y])}
    shale("train", write_job(data=data, loss="bce_with_logits"), "--out", "run", "--force")
    assert_allclose(probabilities(shale), 1 / (1 + np.exp(-forward(read_tensors(MODEL), x))), rtol=1e-12)

    shale("train", write_job(data=data, loss="mse"), "--out", "run", "--force")
    shale.refuses(
        "predict", MODEL, "--features", "train_x.npy", "--out", "p.npy", "--probabilities", saying="regression"
    )


def test_one_probability_names_its_class_from_a_half(shale):
    x, y = samples(classes=2)
    data = {"train": part("train", x, y), "classes": ["no", "yes"]}
    shale("train", write_job(data=data, model=[dense(1)], loss="bce_with_logits"), "--out", "run")
    likely = probabilities(shale)[:, 0] > 0.5
    assert 0 < likely.sum() < len(y)
    assert [row["class"] for row in probabilities(shale, "p.csv")] == list(np.where(likely, "yes", "no"))
