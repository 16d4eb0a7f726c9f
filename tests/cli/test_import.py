"""A stored model means the same however it is loaded, and data of any offset keep their digits."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from jobs import (
    dense,
    join_archive,
    part,
    read_record,
    read_summary,
    read_tensors,
    split_archive,
    write_job,
    write_table,
    write_tensors,
)
from numpy.testing import assert_allclose

RANDOM = np.random.default_rng(12)
U, V = RANDOM.normal(size=30), 300 + 50 * RANDOM.normal(size=30)
COLUMNS = {"u": U, "v": V, "sum": U + V, "gap": V - 90 * U, "kind": np.array(["ant", "bee", "cow"])[np.arange(30) % 3]}
STILL = {"type": "sgd", "lr": 0}
MODEL = "first/model.safetensors"


def table(path, names, rows=slice(None), **renamed):
    return write_table(path, [renamed.get(name, name) for name in names], *(COLUMNS[name][rows] for name in names))


def regression(path="job.yaml", source=None, target=("sum", "gap"), scaling=None, **keys):
    source = source or table("first.csv", ["u", "v", "sum", "gap"])
    scaling = {"normalize": "standard", "normalize_targets": "standard"} if scaling is None else scaling
    usual = {"model": [dense(4, "tanh"), dense(2)], "loss": "mse"}
    return write_job(path, data={"train": {"table": source, "target": target}, **scaling}, **(usual | keys))


def predicted(shale, *model, features=None):
    shale("predict", *model, "--features", features or table("probe.csv", ["v", "u"], slice(5)), "--out", "out.csv")
    return Path("out.csv").read_text()


def other_table():
    return table("other.csv", ["gap", "v", "sum", "u"], V > 300)


@pytest.mark.parametrize("scaling", [None, {}, {"normalize": "l1"}])
def test_fine_tuning_keeps_scaling_and_columns(shale, scaling):
    shale("train", regression(), "--out", "first")
    job = regression(source=other_table(), target=["gap", "sum"], scaling=scaling, optimizer=STILL)
    said = shale("train", job, "--weights", MODEL, "--out", "tuned", ranks=2).stderr
    assert "takes the normalisation" in said and "features are taken in its model's order" in said
    assert ("refit: true" in said) == bool(scaling)
    assert predicted(shale, "tuned/model.safetensors") == predicted(shale, MODEL)
    assert predicted(shale, job, "--weights", "first/checkpoint.safetensors") == predicted(shale, MODEL)

    # The loss shows that the targets met the right outputs.
    same_rows = table("same.csv", ["u", "v", "sum", "gap"], V > 300)
    shale("train", regression(source=same_rows, optimizer=STILL), "--weights", MODEL, "--out", "plain")
    assert_allclose(read_summary("tuned")["train_loss"], read_summary("plain")["train_loss"], rtol=1e-12)


def test_job_needs_no_data_beside_a_stored_model(shale):
    shale("train", regression(), "--out", "first")
    Path("first.csv").unlink()
    bare = write_job("bare.yaml", data=None, model=[dense(4, "tanh"), dense(2)], loss=None)
    assert predicted(shale, "job.yaml", "--weights", MODEL) == predicted(shale, MODEL)
    assert predicted(shale, bare, "--weights", MODEL) == predicted(shale, MODEL)


def test_weights_without_scaling_stay_without(shale):
    shale("train", regression(scaling={}), "--out", "first")
    said = shale("train", regression(optimizer=STILL), "--weights", MODEL, "--out", "tuned").stderr
    assert "normalize has no effect" in said
    assert predicted(shale, "tuned/model.safetensors") == predicted(shale, MODEL)


def test_figures_of_the_job_win_and_so_does_refit(shale):
    shale("train", regression(), "--out", "first")
    scaling = {"normalize": {"mean": 1, "std": 2}, "normalize_targets": {"type": "standard", "refit": True}}
    job = regression(source=other_table(), scaling=scaling)
    assert "keeps its own normalisation" in shale("train", job, "--weights", MODEL, "--out", "tuned").stderr
    figures = read_record("tuned/model.safetensors")["normalization"]
    assert figures["input"]["mean"] == [1, 1]
    assert_allclose(figures["1"]["mean"], [COLUMNS[name][V > 300].mean() for name in ("sum", "gap")])


def test_fine_tuning_resumes_to_the_same_bytes(shale):
    shale("train", regression(), "--out", "first")
    job = regression(source=other_table(), epochs=4)
    shale("train", job, "--weights", MODEL, "--out", "whole")
    shale("train", job, "--weights", MODEL, "--out", "halves", "--set", "epochs=2")
    assert shale("train", job, "--out", "halves", "--resume").stderr == ""
    assert Path("halves/model.safetensors").read_bytes() == Path("whole/model.safetensors").read_bytes()


def test_other_columns_and_layers_are_pointed_out(shale):
    shale("train", regression(), "--out", "first")
    job = regression(source=table("new.csv", ["u", "v", "sum", "gap"], u="w"), model=[dense(4, "relu"), dense(2)])
    said = shale("train", job, "--weights", MODEL, "--out", "tuned").stderr
    assert "'w' takes the place of its model's 'u'" in said and "0.activation is tanh there, but relu here" in said
    job = regression(source=table("new.csv", ["v", "u", "sum", "gap"], u="w"))
    shale.refuses("train", job, "--weights", MODEL, "--out", "refused", saying="'v' in another place")


def test_classes_keep_their_outputs(shale):
    def classifier(rows, **keys):
        train = {"table": table("kinds.csv", ["u", "v", "kind"], rows), "target": "kind"}
        return write_job(data={"train": train, "normalize": "standard"}, **keys)

    shale("train", classifier(slice(None)), "--out", "first")
    rows = COLUMNS["kind"] != "ant"
    shale("train", classifier(rows, optimizer=STILL), "--weights", MODEL, "--out", "tuned")
    assert predicted(shale, "tuned/model.safetensors") == predicted(shale, MODEL)
    lines = list(csv.DictReader(predicted(shale, MODEL, features="kinds.csv").splitlines()))
    logits = np.array([[float(line[name]) for name in ("ant", "bee", "cow")] for line in lines])
    losses = np.log(np.exp(logits).sum(1)) - logits[np.arange(len(lines)), np.arange(30)[rows] % 3]
    assert_allclose(read_summary("tuned")["train_loss"], losses.mean())


def graph_job(**data):
    nodes = {"features": table("nodes.csv", ["u", "v"]), "targets": table("labels.csv", ["kind"])}
    edges = write_table("edges.txt", None, np.arange(29), np.arange(29) + 1, separator=" ")
    usual = {"edges": edges, **nodes, "split": write_table("split.txt", None, ["train"] * 30)}
    return {"data": usual | data, "model": [{"type": "gcn", "units": 3}], "batch": None}


def test_graph_stays_undirected_and_keeps_its_columns(shale):
    shale("train", write_job(**graph_job(undirected=True, normalize="standard")), "--out", "first")
    shale("train", write_job(**graph_job(undirected=True), optimizer=STILL), "--weights", MODEL, "--out", "plain")
    job = write_job(**graph_job(features=table("swapped.csv", ["v", "u"])), optimizer=STILL)
    assert "taken as undirected" in shale("train", job, "--weights", MODEL, "--out", "tuned", ranks=2).stderr
    assert_allclose(read_summary("tuned")["train_loss"], read_summary("plain")["train_loss"], rtol=1e-12)
    files = ["--edges", "edges.txt"]
    want = predicted(shale, MODEL, *files, features="nodes.csv")
    assert predicted(shale, job, "--weights", MODEL, *files, features="swapped.csv") == want


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "module._orig_mod."])
def test_wrappers_prefixes_are_passed_over(shale, prefix):
    job = write_job()
    shale("train", job, "--out", "first")
    write_tensors("wrapped.safetensors", {prefix + name: value for name, value in read_tensors(MODEL).items()})
    want = predicted(shale, MODEL, features="train_x.npy")
    assert predicted(shale, job, "--weights", "wrapped.safetensors", features="train_x.npy") == want


@pytest.mark.parametrize("start, step", [(1700000000, 1), (1, 1e-10)])
def test_float32_job_centres_before_it_rounds(shale, start, step):
    values = start + step * np.arange(64.0)
    source = write_table("times.csv", ["t", "y"], values.tolist(), (3 * values).tolist())
    data = {"train": {"table": source, "target": "y"}, "valid": {"table": source}}
    data |= {"normalize": "standard", "normalize_targets": "standard"}
    job = write_job(data=data, dtype=None, model=[dense(1)], loss="mse", optimizer={"type": "sgd", "lr": 0.3}, epochs=9)
    shale("train", job, "--out", "first", ranks=2)
    assert read_summary("first")["valid_r2"] > 1 - 1e-9 and read_record(MODEL)["format_version"] == 2
    assert_allclose(
        np.loadtxt(predicted(shale, MODEL, features=source).split()[1:]), 3 * values, rtol=0, atol=step / 100
    )


def test_version_1_model_rounds_first_as_it_was_trained_to(shale):
    scaling = {"mean": 1700000000, "std": 1}
    data = {"train": part("train", np.zeros((2, 1)), np.zeros((2, 1))), "normalize": scaling}
    job = write_job(data=data, dtype=None, model=[dense(1, init="ones", bias=False)], loss="mse", epochs=0)
    shale("train", job, "--out", "first")
    header, content = split_archive(MODEL)
    record = read_record(MODEL) | {"format_version": 1}
    del record["normalization"]["input"]["dtype"]
    join_archive("old.safetensors", header | {"__metadata__": {"shale": json.dumps(record)}}, content)
    probe = write_table("probe.csv", None, [1700000005])
    assert [float(predicted(shale, model, features=probe)) for model in (MODEL, "old.safetensors")] == [5, 0]


def test_edge_features_are_normalised(shale):
    lengths = 5e8 + np.arange(29.0)
    job = graph_job(edge_features=write_table("lengths.csv", None, lengths), normalize_edges="standard")
    job |= {"model": [{"type": "scatter", "inputs": "edge_input"}], "loss": "mse", "dtype": None, "optimizer": None}
    job["data"]["targets"] = table("targets.csv", ["u"])
    shale("train", write_job(**job), "--out", "first", ranks=2)
    got = predicted(shale, MODEL, "--edges", "edges.txt", "--edge-features", "lengths.csv", features="nodes.csv")
    assert_allclose(np.loadtxt(got.split())[1:], (lengths - lengths.mean()) / lengths.std(), atol=1e-6)


def test_deepest_model_trains_and_resumes(shale):
    """Any step that is quadratic in the layers would pass the time-out under the sanitizers."""
    layers = [layer for _ in range(1023) for layer in (dense(2), {"type": "layer_norm"}, {"type": "tanh"}, dense(3))]
    job = write_job(model=layers, epochs=1, batch=40)
    shale("train", job, "--out", "run")
    shale("train", job, "--out", "run", "--resume", "--set", "epochs=2")
    assert read_summary("run")["steps"] == 2


def headless(path, names):
    return write_table(path, None, *(COLUMNS[name][:5] for name in names))


def test_table_without_a_header_is_like_that_of_the_latest_job(shale):
    shale("train", regression(), "--out", "first")
    want = predicted(shale, MODEL)
    shale("train", regression(source=other_table(), optimizer=STILL), "--weights", MODEL, "--out", "tuned")
    tuned = "tuned/model.safetensors"
    assert predicted(shale, tuned, features=headless("all.csv", ["gap", "v", "sum", "u"])) == want
    said = shale("predict", tuned, "--features", headless("two.csv", ["u", "v"]), "--out", "out.csv").stderr
    assert "taken in the model's order" in said and Path("out.csv").read_text() == want

    data = {"train": {"table": "other.csv", "target": ["sum", "gap"], "columns": ["v", "u"]}}
    job = write_job(data=data, model=[dense(4, "tanh"), dense(2)], loss="mse")
    assert predicted(shale, job, "--weights", MODEL, features=headless("two.csv", ["v", "u"])) == want


def test_figures_of_the_job_move_with_their_columns(shale):
    def figures(*names):
        return {
            key: write_table(f"{key}_{names[0]}.csv", None, [of(COLUMNS[name]) for name in names])
            for key, of in [("mean", np.mean), ("std", np.std)]
        }

    shale("train", regression(), "--out", "first")
    want = np.loadtxt(predicted(shale, MODEL).splitlines()[1:], delimiter=",")
    scaling = {"normalize": figures("v", "u"), "normalize_targets": figures("gap", "sum")}
    job = regression(source=other_table(), target=["gap", "sum"], scaling=scaling, optimizer=STILL, epochs=1)
    shale("train", job, "--weights", MODEL, "--out", "tuned", ranks=2)
    assert shale("train", job, "--out", "tuned", "--resume", "--set", "epochs=2").stderr == ""
    for model in [
        ["tuned/model.safetensors"],
        [job, "--weights", MODEL],
        [job, "--weights", "tuned/model.safetensors"],
    ]:
        assert_allclose(np.loadtxt(predicted(shale, *model).splitlines()[1:], delimiter=","), want, rtol=1e-9)


def test_first_layer_brings_the_order_of_its_columns(shale):
    shale("train", regression(scaling={}, model=[dense(2)]), "--out", "first")
    job = regression(source=other_table(), scaling={}, model=[dense(2, weights=MODEL)], optimizer=STILL)
    assert "features are taken in its model's order" in shale("train", job, "--out", "tuned", ranks=2).stderr
    assert predicted(shale, "tuned/model.safetensors") == predicted(shale, MODEL)


def test_classifier_starts_from_a_regression(shale):
    shale(
        "train",
        regression(model=[dense(1)], target="sum", source=table("one.csv", ["u", "v", "sum"])),
        "--out",
        "first",
    )
    signs = write_table("signs.csv", ["u", "v", "up"], U, V, (U > 0).astype(int))
    job = regression(source=signs, target="up", scaling={}, model=[dense(1)], loss="bce_with_logits")
    assert "goes without the normalisation" in shale("train", job, "--weights", MODEL, "--out", "tuned").stderr
    assert list(read_record("tuned/model.safetensors")["normalization"]) == ["input"]


def test_last_layer_brings_its_classes(shale):
    def classifier(rows, **keys):
        return write_job(
            data={"train": {"table": table("kinds.csv", ["u", "v", "kind"], rows), "target": "kind"}}, **keys
        )

    shale("train", classifier(slice(None), model=[dense(3)]), "--out", "first")
    job = classifier(COLUMNS["kind"] != "ant", model=[dense(3, weights=MODEL)], optimizer=STILL)
    shale("train", job, "--out", "tuned")
    assert predicted(shale, "tuned/model.safetensors") == predicted(shale, MODEL)


@pytest.mark.parametrize("in_the_list", [False, True])
def test_graph_keeps_the_order_of_edge_features_and_targets(shale, in_the_list):
    def job(features, targets, **keys):
        values = [COLUMNS[name][:29] for name in features]
        graph = graph_job(targets=table("targets.csv", targets), normalize_edges="standard")
        if in_the_list:
            write_table("edges.txt", ["src", "dst", *features], np.arange(29), np.arange(29) + 1, *values)
        else:
            graph["data"]["edge_features"] = write_table("values.csv", features, *values)
        model = [{"type": "scatter", "inputs": "edge_input"}, dense(2)]
        return write_job(**graph | {"model": model, "loss": "mse"} | keys)

    files = ["--edges", "edges.txt"] + ([] if in_the_list else ["--edge-features", "values.csv"])
    shale("train", job(["u", "v"], ["sum", "gap"]), "--out", "first")
    want = predicted(shale, MODEL, *files, features="nodes.csv")
    shale("train", job(["u", "v"], ["sum", "gap"], optimizer=STILL), "--weights", MODEL, "--out", "plain")
    shale("train", job(["v", "u"], ["gap", "sum"], optimizer=STILL), "--weights", MODEL, "--out", "tuned", ranks=2)
    assert_allclose(read_summary("tuned")["train_loss"], read_summary("plain")["train_loss"], rtol=1e-12)
    assert predicted(shale, MODEL, *files, features="nodes.csv") == want


def test_other_first_node_is_pointed_out(shale):
    job = graph_job()
    write_table("edges.txt", None, np.arange(1, 28), np.arange(2, 29))
    shale("train", write_job(**job), "--set", "data.first_node=1", "--out", "first")
    assert "counted nodes from 1" in shale("train", "job.yaml", "--weights", MODEL, "--out", "tuned").stderr


def test_array_keeps_the_order_in_which_its_columns_were_listed(shale):
    def job(**keys):
        train = part("train", np.stack([U, V], 1), np.stack([U, V], 1)) | keys
        return write_job(data={"train": train}, model=[dense(2)], loss="mse", optimizer=STILL)

    shale("train", job(columns=[1, 0]), "--out", "first")
    assert "by their places" in shale("train", job(), "--weights", MODEL, "--out", "tuned").stderr
    assert read_summary("tuned")["train_loss"] == read_summary("first")["train_loss"]


@pytest.mark.parametrize("text", ["v,u\n20,2\n", ",0\nv,20\nu,2\n", "2\n20\n", ",0\n0,2\n1,20\n"])
def test_figures_go_by_their_names(shale, text):
    Path("mean.csv").write_text(text)
    shale("train", regression(scaling={"normalize": {"mean": "mean.csv"}}), "--out", "first", ranks=2)
    assert read_record(MODEL)["normalization"]["input"]["mean"] == [2, 20]


def test_header_of_numbers_is_known_again(shale):
    Path("bands.csv").write_text("400,410,1\n7,3,1\n4,9,0\n")
    data = {"train": {"table": "bands.csv", "target": -1, "header": True}, "valid": {"table": "bands.csv"}}
    job = write_job(data=data, model=[dense(1)], loss="mse", optimizer=STILL)
    assert "repeats the training table's" in shale("train", job, "--out", "first").stderr
    assert read_summary("first")["samples"]["valid"] == 2
    assert len(predicted(shale, MODEL, features="bands.csv").splitlines()) == 3


def test_doubtful_uses_of_a_model_are_pointed_out(shale):
    shale("train", regression(), "--out", "first")
    Path("commented.csv").write_text("# v,w\n1,2\n")
    said = shale("predict", MODEL, "--features", "commented.csv", "--out", "out.csv").stderr
    assert "'v' is named in another place" in said
    said = shale(
        "predict", regression(dtype=None), "--weights", MODEL, "--features", "first.csv", "--out", "out.csv"
    ).stderr
    assert "rounded to float32" in said
