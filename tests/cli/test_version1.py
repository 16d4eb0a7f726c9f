"""Files of format version 1 open, and mean what they did."""

import csv
import shutil
from pathlib import Path

import numpy as np
from jobs import read_metrics, read_summary, read_tensors
from numpy.testing import assert_allclose

STORED = Path(__file__).parents[1] / "data/version1"


def read_table(path):
    with open(path) as file:
        return list(csv.reader(file))


def test_model_predicts_as_it_did(shale):
    shale("predict", STORED / "model.safetensors", "--features", STORED / "table.csv", "--out", "out.csv")
    got, want = np.array(read_table("out.csv")), np.array(read_table(STORED / "predictions.csv"))
    words = np.isin(want[0], ["tag", "class"])
    assert words.sum() == 2 and (got[0] == want[0]).all() and (got[:, words] == want[:, words]).all()
    assert_allclose(got[1:, ~words].astype(float), want[1:, ~words].astype(float), rtol=1e-10)


def test_graph_model_predicts_as_it_did(shale):
    files = ["--features", STORED / "nodes.csv", "--edges", STORED / "edges.txt"]
    shale("predict", STORED / "graph.safetensors", *files, "--out", "out.csv", ranks=2)
    got, want = (np.genfromtxt(path, delimiter=",") for path in ("out.csv", STORED / "graph_predictions.csv"))
    assert_allclose(got, want, rtol=1e-10)


def assert_same_weights(stored):
    got, want = read_tensors("run/model.safetensors"), read_tensors(STORED / stored)
    assert got.keys() == want.keys()
    for name in want:
        assert_allclose(got[name], want[name], atol=1e-9)


def test_checkpoint_resumes_within_its_epoch_to_the_stored_model(shale):
    Path("run").mkdir()
    shutil.copy(STORED / "checkpoint.safetensors", "run")
    assert "resuming after step" in shale("train", STORED / "job.yaml", "--out", "run", "--resume", ranks=2).stdout
    assert [line["epoch"] for line in read_metrics("run")] == [1, 2, 3, 4]
    assert_same_weights("model.safetensors")


def test_checkpoint_among_shuffled_snapshots_keeps_its_step_and_starts_the_epoch_again(shale):
    stored = STORED.with_name("version1-snapshots")
    Path("run").mkdir()
    shutil.copy(stored / "checkpoint.safetensors", "run")
    assert "in another order" in shale("train", stored / "job.yaml", "--out", "run", "--resume", ranks=2).stderr
    assert read_summary("run")["steps"] == 1 + 2 * 6


def test_jobs_train_to_the_stored_models(shale):
    for job, stored in ("job.yaml", "model.safetensors"), ("graph.yaml", "graph.safetensors"):
        shale("train", STORED / job, "--out", "run", "--force")
        assert_same_weights(stored)
