"""Warnings of what has no effect or is seldom meant, and what a run says when it meets NaN."""

import re
from pathlib import Path

import numpy as np
import pytest
from jobs import dense, part, read_metrics, read_summary, samples, write_job, write_table, write_tensors

MESH = {"generate": "mesh", "size": 27, "features": 2, "classes": 3}
GRAPH = {"data": MESH, "model": [{"type": "gcn", "units": 3}], "batch": None}
TABLE = {"generate": "table", "size": 20, "features": 3, "classes": 3}
RESIDUAL = {"model": [dense(3), {"type": "add", "inputs": ["input", 0]}], "loss": "mse"}


@pytest.mark.parametrize(
    "keys, warning",
    [
        ({}, None),
        (GRAPH, None),
        (RESIDUAL | {"data": TABLE | {"normalize": "standard", "normalize_targets": "standard"}}, None),
        (RESIDUAL | {"data": TABLE | {"normalize": "standard"}}, "add normalize_targets"),
        ({"model": [dense(3), {"type": "softmax"}]}, "cross_entropy takes logits"),
        ({"data": TABLE, "model": [dense(3, "sigmoid")], "loss": "bce_with_logits"}, "ends in a sigmoid"),
        ({"model": [dense(4), dense(3, inputs="input")]}, "layer '0' has no effect"),
        ({"model": [dense(5), {"type": "expr", "expr": "a", "inputs": [0, "input"]}]}, "expression has no b"),
        ({"model": [dense(3, frozen=True, weight_decay=1), dense(3)]}, "weight_decay has no effect"),
        ({"model": [dense(3, frozen=True)]}, "job.yaml:5: optimizer has no effect"),
        ({"optimizer": {"type": "sgd", "dampening": 0.5}}, "dampening has no effect"),
        ({"schedule": {"type": "step", "every": 30}}, "schedule has no effect"),
        ({"evaluate": {"every": 2}}, "evaluate has no effect"),
        ({"data": TABLE, "evaluate": {"metric": "accuracy"}}, "metric has no effect"),
        ({"data": TABLE, "evaluate": {"patience": 30}}, "patience has no effect"),
        ({"data": TABLE | {"normalize_edges": "max"}}, "normalize_edges has no effect"),
        (GRAPH | {"batch": 4}, "batch has no effect"),
        (GRAPH | {"model": [dense(3)]}, "the graph has no effect"),
        (GRAPH | {"model": [{"type": "gcn", "units": 3, "layout": "element"}]}, "layout element has no effect"),
        (GRAPH | {"data": {"generate": "mesh", "size": 27, "features": 3, "snapshots": 2}, "loss": "mse"}, "edge feat"),
    ],
)
def test_what_has_no_effect_gets_one_warning(shale, keys, warning):
    job = write_job(**keys)
    for command in ["train", job, "--out", "run"], ["info", job]:
        lines = shale(*command).stderr.splitlines()
        assert len(lines) == (warning is not None) and all(warning in line for line in lines), lines


def test_key_without_a_value_gets_a_warning(shale):
    with open(write_job(), "a") as job:
        job.write("clip_norm:\nschedule: null\n")
    assert (
        shale("info", "job.yaml").stderr
        == "shale: warning: job.yaml:8: clip_norm has no effect, since it has no value\n"
    )


def test_arguments_without_effect_get_a_warning(shale):
    np.save("x.npy", np.ones((2, 2)))
    assert "has no b" in shale("apply", "abs(a) + c", "x.npy", "x.npy", "x.npy", "--out", "y.npy").stderr
    assert shale("apply", "a+b", "x.npy", "x.npy", "--out", "y.npy", "--out", "y.npy").stderr == ""
    assert "--out z.npy has no effect" in shale("apply", "a", "x.npy", "--out", "z.npy", "--out", "y.npy").stderr
    assert "--read has no effect" in shale("info", write_job(), "--read", "skip: 1").stderr
    shale.refuses("train", write_job(), "--set", "inputs.edge_input=2", saying="no edge features")


def test_doubtful_graph_data_get_a_warning(shale):
    Path("split.csv").write_text(",split\n2,validation\n0,train\n1,train\n")
    data = {
        "edges": write_table("edges.csv", ["src", "dst", "weight"], [0, 1], [1, 2], [0.5, 2.5]),
        "features": write_table("nodes.csv", None, [1.5, 2, 3]),
        "targets": write_table("labels.csv", None, [0, 1, 2]),
        "split": "split.csv",
        "normalize_edges": "l1",
    }
    job = write_job(**GRAPH | {"data": data, "model": [{"type": "gcn", "units": 3, "inputs": ["input", "edge_input"]}]})
    said = shale("train", job, "--out", "run", ranks=2).stderr
    assert "though their index is not" in said and "normalize_edges makes all 1" in said


@pytest.mark.parametrize("text", ["x\n1\n#######\n5\n", "np.float64(1.0),np.float64(2.0)\n1,2\n3,4\n"])
def test_row_that_may_be_lost_gets_a_warning(shale, text):
    Path("table.csv").write_text(text)
    assert "warning: table.csv:" in shale("info", "table.csv").stderr


def test_info_describes_a_job_that_has_only_a_model(shale):
    job = shale.root / "examples/reaction/model.yaml"
    assert "input of width 1" in shale("info", job).stdout
    assert re.search(r"total +65\n", shale("info", job, "--set", "inputs.input=2").stdout)


def test_memory_of_a_rank_includes_the_scratch_of_exchanges(shale):
    job = write_job(data=TABLE | {"features": 1000}, model=[dense(1000), dense(1000), dense(3)], batch=8)
    activations = re.search(r"activations +([\d.]+) MB", shale("info", job, "--ranks", 8).stdout)
    assert 7 <= float(activations[1]) < 7.2  # seven ranks' terms for an eighth of one weight


def test_nan_is_never_best_and_runs_out_of_patience(shale):
    features, labels = samples()
    data = {"train": part("train", np.abs(features), labels), "valid": part("valid", -np.abs(features), 0 * labels)}
    evaluate = {"keep": "best", "metric": "accuracy", "patience": 3}
    job = write_job(data=data, model=[{"type": "sqrt"}, dense(3)], evaluate=evaluate, epochs=9)
    assert "NaN counts as wrong" in shale("train", job, "--out", "run", "--set", "epochs=2").stderr
    shale("train", job, "--out", "run", "--resume")
    assert [line["valid_accuracy"] for line in read_metrics("run")] == [0, 0, 0]
    assert read_summary("run")["valid_loss"] is None
    said = shale("predict", "run/model.safetensors", "--features", "valid_x.npy", "--out", "out.csv").stderr
    assert "predictions are NaN" in said


def test_epoch_with_a_nan_loss_is_not_kept_for_its_accuracy(shale):
    """The weight falls through 0 in the second epoch, which sets three samples right and makes the fourth NaN."""
    data = {"train": part("train", [[1.0, 0]], [0]), "valid": part("valid", [[1.0, 0]] * 3 + [[1, 1]], [0] * 4)}
    model = [
        {"type": "slice", "stop": 1},
        dense(1, bias=False, init={"type": "constant", "value": 1.5}),
        {"type": "slice", "start": 1, "inputs": "input"},
        {"type": "expr", "expr": "a + where(b > 0, 0 * sqrt(b - 2 * (a < 0)), 0)", "inputs": [1, 2]},
    ]
    keys = {"optimizer": {"type": "adam", "lr": 1}, "evaluate": {"keep": "best", "metric": "accuracy"}, "epochs": 2}
    shale("train", write_job(data=data, model=model, loss="bce_with_logits", **keys), "--out", "run")
    assert [line["valid_accuracy"] for line in read_metrics("run")] == [0, 0.75]
    assert read_summary("run")["kept_epoch"] == 1


def test_run_that_has_diverged_is_told_to_start_again(shale):
    features, _ = samples()
    data = {"train": part("train", 10 * features, features[:, :3])}
    keys = {"optimizer": {"type": "sgd", "lr": 5}, "checkpoint": {"every": 1}, "batch": 40, "epochs": 99, "dtype": None}
    job = write_job(data=data, model=[dense(3)], loss="mse", **keys)
    advice = "fails in the same way at any lower rate: start again with --force"
    shale.refuses("train", job, "--out", "run", status=1, saying=advice)
    shale.refuses("train", job, "--out", "run", "--resume", "--set", "optimizer.lr=1e-4", status=1, saying=advice)
    shale("train", job, "--out", "run", "--force", "--set", "optimizer.lr=1e-4")


def test_weights_that_no_layer_takes_or_that_are_nan_get_a_warning(shale):
    write_tensors("own.safetensors", {"weight": np.ones((3, 5))})
    write_tensors("nan.safetensors", {"0.weight": np.full((3, 5), np.nan)})
    files = ["--weights", "nan.safetensors", "--features", write_table("x.csv", None, *np.eye(5)), "--out", "y.npy"]
    job = write_job(model=[dense(3, bias=False, weights="own.safetensors")])
    assert "nan.safetensors: has no effect" in shale("predict", job, *files).stderr
    assert "'0.weight' has a NaN" in shale("predict", write_job(model=[dense(3, bias=False)]), *files).stderr
    assert Path("y.npy").exists()
