"""Bad commands, jobs and data get one line that names the cause, and leave nothing behind."""

from pathlib import Path

import numpy as np
import pytest
from jobs import dense, part, samples, write_job, write_table

COMMANDS = ["train", "predict", "apply", "matmul", "partition", "bench", "info"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(shale, command):
    assert f"  {command} " in shale("--help").stdout
    assert f"shale {command} " in shale(command, "--help").stdout.split("example:")[1]


@pytest.mark.parametrize(
    "arguments, words",
    [
        ([], "command is missing"),
        (["trian"], "'trian'"),
        (["train"], "JOB.yaml"),
        (["train", "job.yaml", "more.yaml"], "'more.yaml'"),
        (["train", "absent.yaml"], "absent.yaml"),
        (["train", "job.yaml", "--output", "x"], "'--output'"),
        (["train", "job.yaml", "--out", "--force"], "--out has no value"),
        (["train", "job.yaml", "--force=no"], "takes no value"),
        (["train", "job.yaml", "--force", "--resume"], "exclude"),
        (["train", "job.yaml", "--time-limit", "30"], "H:MM:SS"),
        (["train", "job.yaml", "--time-limit", "1:60:00"], "H:MM:SS"),
        (["train", "job.yaml", "--set", "epochs"], "KEY=VALUE"),
        (["train", "job.yaml", "--set", "model.5.units=1"], "model.5.units"),
        (["train", "job.yaml", "--set", "optimizer.lr=fast"], "'fast'"),
        (["train", "job.yaml", "--threads", "0"], "threads"),
        (["train", "job.yaml", "--out", "job.yaml/run"], "job.yaml/run: cannot write"),
        (["train", "train_x.npy"], "train_x.npy:1"),
        (["predict", "job.yaml", "--out", "y.npy"], "--features"),
        (["info", "job.yaml", "--ranks", "3", "--grid", "2x2"], "2x2"),
    ],
)
def test_bad_command(shale, arguments, words):
    write_job()
    shale.refuses(*arguments, saying=words)


FILES = {"features": "train_x.npy", "targets": "train_y.npy"}


@pytest.mark.parametrize(
    "keys, words",
    [
        ({"model": None, "modle": [dense(3)]}, ["job.yaml:7", "'modle'", "'model'"]),
        ({"loss": None}, ["'loss' is missing"]),
        ({"data": None}, ["'data' is missing"]),
        ({"model": []}, ["job.yaml:3", "no layers"]),
        ({"epochs": -1}, ["job.yaml:6", "'-1'"]),
        ({"inputs": {"input": [2, 3]}}, ["job.yaml:8", "6 features", "5 in train_x.npy"]),
        ({"evaluate": {"patience": 2}}, ["job.yaml:8", "validation data"]),
        ({"checkpoint": {"evry": 2}}, ["job.yaml:8", "'every'"]),
        ({"loss": "mse"}, ["train_y.npy", "1 target a sample", "width of 3"]),
        ({"loss": "bce_with_logits", "model": [dense(1)]}, ["train_y.npy: row 3", "0 to 1"]),
        ({"data": {"train": FILES, "vaild": FILES}}, ["job.yaml:2", "'valid'"]),
        ({"data": {"train": {"features": "train_x.npy"}}}, ["job.yaml:2", "targets: FILE"]),
        ({"data": {"train": FILES | {"targets": "train_x.npy"}}}, ["5 targets", "class id"]),
        ({"data": {"train": FILES | {"targets": "absent.npy"}}}, ["absent.npy"]),
        ({"data": {"train": FILES, "normalize": "minmax"}}, ["job.yaml:2", "'minmax'", "standard"]),
        ({"data": {"train": FILES, "normalize": {"mean": "train_y.npy"}}}, ["40 values", "5 features"]),
        ({"data": {"train": FILES, "normalize_targets": "max"}}, ["job.yaml:2", "regression"]),
        (
            {"data": {"generate": "table", "size": 9, "classes": 3, "normalize_targets": "l1"}, "loss": "mse"},
            ["undone"],
        ),
        ({"data": {"generate": "tabel", "size": 9}}, ["'tabel'", "table"]),
        ({"data": {"generate": "table", "size": 9, "classes": 4}}, ["4 classes", "width of 3"]),
    ],
)
def test_bad_job(shale, keys, words):
    part("train", *samples())
    shale.refuses("train", write_job(**keys), "--out", "run", saying=words)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    "column, cell, words",
    [
        (5, "3", ["label 3", "0 to 2"]),
        (5, "0.5", ["label 0.5"]),
        (5, "-1", ["label -1"]),
        (1, "nan", ["nan"]),
        (1, "oops", ["oops"]),
        (6, "-2", ["weight is -2"]),
    ],
)
def test_bad_cell_is_named_by_its_line(shale, column, cell, words):
    x, y = samples()
    columns = [[str(value) for value in values] for values in (*x.T, y, np.ones(40))]
    columns[column][37] = cell
    write_table("train.csv", [*"abcde", "kind", "w"], *columns)
    job = write_job(data={"train": {"table": "train.csv", "target": "kind", "weights": "w"}})
    shale.refuses("train", job, saying=["train.csv:39", *words], ranks=2)


@pytest.mark.parametrize(
    "text, words", [("data:\n\ttrain: x\n", "tabs"), ("seed:\u00a01\nloss: mse\n", "no-break"), ("```\n", "fence")]
)
def test_unseen_characters_are_named(shale, text, words):
    Path("job.yaml").write_text(text, encoding="utf-8")
    shale.refuses("train", "job.yaml", saying=["job.yaml:", words])


def test_class_that_training_lacks(shale):
    x, y = samples()
    write_table("train.csv", [*"abcde", "kind"], *x.T, np.array(["ant", "bee", "cat"])[y])
    write_table("test.csv", [*"abcde", "kind"], *x.T[:, :2], ["ant", "dog"])
    job = write_job(data={"train": {"table": "train.csv", "target": "kind"}, "test": {"table": "test.csv"}})
    shale.refuses("train", job, saying=["test.csv:3", "dog"])
    shale.refuses("train", job, "--set", "model.1.units=2", saying=["3 classes", "'ant'", "width of 2"])
    shale.refuses("train", job, "--set", "data.train.target=kimd", saying=["'kimd'", "'kind'"])


def test_too_few_labels(shale):
    x, y = samples()
    shale.refuses("train", write_job(data={"train": part("train", x, y[:-2])}), saying=["38 rows", "expected 40"])


def test_job_too_large_says_what_it_needs(shale):
    job = write_job(data={"generate": "table", "size": 10**12, "features": 1000, "classes": 3})
    assert "needs 9.67 PB" in shale.refuses("train", job, status=1, ranks=1)
