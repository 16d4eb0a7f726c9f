"""shale predict: saved models and job files, on arrays and on tables."""

import csv
import os
from pathlib import Path

import numpy as np
import pytest
from jobs import (
    dense,
    forward,
    join_archive,
    part,
    read_tensors,
    samples,
    split_archive,
    write_job,
    write_table,
    write_tensors,
)
from numpy.testing import assert_allclose, assert_array_equal

MODEL = "run/model.safetensors"
NAMES = np.array(["ant", 'bee, "queen"', "çat"])


def read_rows(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


@pytest.fixture
def weights():
    generator = np.random.default_rng(3)
    shapes = {"0.weight": (6, 5), "0.bias": (6,), "1.weight": (3, 6), "1.bias": (3,)}
    return {name: generator.normal(size=shape) for name, shape in shapes.items()}


@pytest.fixture
def table_model(shale):
    x, y = samples()
    with open("train.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["key", "kind", *"abcde"], *zip(range(40), NAMES[y], *x.T)])
    shale("train", write_job(data={"train": {"table": "train.csv", "target": "kind", "id": "key"}}), "--out", "run")
    return read_tensors(MODEL)


def test_table_gets_ids_and_class_names_back(shale, table_model):
    x, ids = samples(7, seed=5)[0], [f"00{i}" for i in range(7)]
    write_table("new.csv", [*"edcb", "key", "a", "other"], *x.T[:0:-1], ids, x.T[0], ["text"] * 7)
    shale("predict", MODEL, "--features", "new.csv", "--out", "out.csv", ranks=3)
    header, *rows = read_rows("out.csv")
    columns, logits = dict(zip(header, zip(*rows))), forward(table_model, x)
    assert list(columns["key"]) == ids and list(columns["class"]) == list(NAMES[logits.argmax(1)])
    assert_allclose(np.array([columns[name] for name in NAMES], float).T, logits, rtol=1e-12)


def test_table_without_header_is_taken_by_position(shale, table_model):
    x = samples(4, seed=5)[0]
    for columns in (x.T, [range(4), [0] * 4, *x.T]):
        shale("predict", MODEL, "--features", write_table("new.csv", None, *columns), "--out", "out.npy")
        assert_allclose(np.load("out.npy"), forward(table_model, x), rtol=1e-12)


def test_table_that_does_not_match_is_refused(shale, table_model):
    x = samples(4)[0]
    write_table("renamed.csv", [*"abcd", "ee"], *x.T)
    shale.refuses("predict", MODEL, "--features", "renamed.csv", "--out", "out.csv", saying=["renamed.csv", "'e'"])
    write_table("narrow.csv", None, *x.T[:4])
    shale.refuses("predict", MODEL, "--features", "narrow.csv", "--out", "out.csv", saying=["4 features", "expects 5"])
    x[2, 1] = np.nan
    write_table("nan.csv", [*"abcde"], *x.T)
    shale.refuses("predict", MODEL, "--features", "nan.csv", "--out", "out.csv", saying="nan.csv:4", ranks=2)
    assert not [path for path in Path().iterdir() if "out.csv" in path.name]


def test_predictions_have_the_same_bits_on_any_ranks(shale):
    shale("train", write_job(dtype="float32"), "--out", "run")
    for count in (0, 2, 333):
        np.save("x.npy", samples(count)[0])
        shale("predict", MODEL, "--features", "x.npy", "--out", "one.npy")
        assert np.load("one.npy").shape == (count, 3) and np.load("one.npy").dtype == np.float32
        shale("predict", MODEL, "--features", "x.npy", "--out", "three.npy", ranks=3)
        if shale.device == "cpu":
            assert_array_equal(np.load("three.npy"), np.load("one.npy"))
        assert_allclose(np.load("three.npy"), forward(read_tensors(MODEL), samples(count)[0]), atol=1e-5)


def test_long_file_is_streamed_in_order(shale):
    def peak_bytes(rows):
        x = np.lib.format.open_memmap("x.npy", "w+", np.uint8, (rows, 4096))
        x[:, 7] = np.arange(rows) % 251
        x.flush()
        process = shale.start("predict", "job.yaml", "--features", "x.npy", "--out", "y.npy", "--device", "cpu")
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        assert_array_equal(np.load("y.npy")[:, 0], x[:, 7])
        return 1024 * usage.ru_maxrss

    write_job(data=None, model=[{"type": "slice", "start": 7, "stop": 8}])
    assert peak_bytes(10_001) - peak_bytes(1_001) < 9_000 * 4096 * 8 / 4


def test_job_file_with_a_state_dict(shale, weights):
    x = samples(9)[0]
    np.save("mean.npy", np.arange(5.0))
    write_table("new.csv", ["name", *"abcde", "kind"], "rstuvwxyz", *x.T, [0] * 9)
    data = {"train": {"table": "absent.csv", "target": "kind"}, "normalize": {"mean": "mean.npy", "std": 2}}
    job = write_job(data=data, loss=None, optimizer=None, epochs=None, batch=None)
    flags = ["--weights", write_tensors("w.safetensors", weights), "--id", "name"]
    shale("predict", job, *flags, "--features", "new.csv", "--out", "out.csv", ranks=2)
    rows = np.array(read_rows("out.csv")[1:])
    assert "".join(rows[:, 0]) == "rstuvwxyz"
    assert_allclose(rows[:, 1:].astype(float), forward(weights, (x - np.arange(5)) / 2), rtol=1e-12)


def test_job_file_takes_its_normalization_from_its_data(shale, weights):
    x, y = samples()
    job = write_job(data={"train": part("train", x, y), "normalize": "standard"})
    flags = ["--weights", write_tensors("w.safetensors", weights), "--features", "train_x.npy", "--out", "y.npy"]
    shale("predict", job, *flags)
    assert_allclose(np.load("y.npy"), forward(weights, (x - x.mean(0)) / x.std(0)), rtol=1e-10)


def test_wrong_weights_are_named(shale, weights):
    job, flags = write_job(), ["--features", "train_x.npy", "--out", "y.npy"]
    shale.refuses("predict", job, *flags, saying=["job.yaml", "no weights"])
    for tensors, words in (
        ({name: weights[name] for name in list(weights)[:3]}, ["'1.bias'", "missing"]),
        (weights | {"2.bias": np.ones(1)}, ["'2.bias'", "unexpected"]),
        (weights | {"1.weight": weights["1.weight"].T}, ["'1.weight'", "[6, 3]", "[3, 6]"]),
    ):
        shale.refuses("predict", job, "--weights", write_tensors("w.safetensors", tensors), *flags, saying=words)
    shale.refuses("predict", "w.safetensors", *flags, saying=["w.safetensors", "no layers"])


@pytest.mark.parametrize(
    "old, new, words",
    [
        ('"format_version":1', '"format_version":9', "format version 9"),
        ('"units":6', '"units":2000000000', "'0.weight'"),
        ('"outputs":["1"]', '"outputs":["9"]', "output 0"),
        ('"model":{', '"model":[', "damaged"),
    ],
)
def test_damaged_model_is_refused(shale, old, new, words):
    shale("train", write_job(model=[dense(6), dense(3)], epochs=0), "--out", "run")
    header, content = split_archive(MODEL)
    header["__metadata__"]["shale"] = header["__metadata__"]["shale"].replace(old, new)
    join_archive(MODEL, header, content)
    shale.refuses("predict", MODEL, "--features", "train_x.npy", "--out", "y.npy", saying=[MODEL, words])


@pytest.mark.parametrize("keys", [{"columns": ["c", "a"]}, {"columns": [2, 0]}, {"ignore": "b", "weights": "d"}])
def test_job_file_chooses_the_columns_that_training_did(shale, keys):
    x, y = samples()
    table = write_table("train.csv", [*"abcde", "kind"], *abs(x).T, y)
    job = write_job(data={"train": {"table": table, "target": "kind", **keys}})
    shale("train", job, "--out", "run")
    shale("predict", "run/model.safetensors", "--features", table, "--out", "model.npy")
    shale("predict", job, "--weights", "run/model.safetensors", "--features", table, "--out", "job.npy")
    assert np.array_equal(np.load("job.npy"), np.load("model.npy"))


def test_read_overrides_detection(shale):
    shale("train", write_job(), "--out", "run")
    table = write_table("x.csv", [2001, 2002, 2003, 2004, 2005], *samples()[0].T)
    shale("predict", "run/model.safetensors", "--features", table, "--read", "header: true", "--out", "y.npy")
    assert len(np.load("y.npy")) == 40
    assert "2003" in shale("info", table, "--read", "header: true").stdout
