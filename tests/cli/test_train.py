"""shale train: data sets, normalisation, evaluation, the run's record, and info and bench on jobs."""

import json
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from jobs import (
    cross_entropy,
    dense,
    forward,
    part,
    read_metrics,
    read_record,
    read_summary,
    read_tensors,
    samples,
    write_job,
    write_table,
    write_tensors,
)
from numpy.testing import assert_allclose, assert_array_equal


def test_record_of_a_run_agrees_with_its_model(shale):
    (vx, vy), (tx, ty) = samples(11, seed=1), samples(3, seed=2)  # of four ranks, one has no test sample
    data = {"train": part("train", *samples()), "valid": part("valid", vx, vy), "test": part("test", tx, ty)}
    output = shale("train", write_job(data=data), "--set", "epochs=4", ranks=4).stdout
    assert len(re.findall(r"^epoch \d/4 .* samples/s .* left$", output, re.MULTILINE)) == 4
    assert "\r" not in output and "\x1b" not in output
    assert {path.name for path in Path("runs/job").iterdir()} == {
        *("model.safetensors", "checkpoint.safetensors", "metrics.jsonl", "summary.json", "report.html")
    }

    weights, metrics = read_tensors("runs/job/model.safetensors"), read_metrics("runs/job")
    assert [line["epoch"] for line in metrics] == [1, 2, 3, 4]
    assert metrics[-1]["train_loss"] < metrics[0]["train_loss"]
    assert metrics[-1]["valid_loss"] == pytest.approx(cross_entropy(forward(weights, vx), vy).mean(), rel=1e-12)
    assert metrics[-1]["valid_accuracy"] == pytest.approx((forward(weights, vx).argmax(1) == vy).mean())
    assert metrics[0]["samples_per_second"] == pytest.approx(40 / metrics[0]["seconds"])

    summary = read_summary("runs/job")
    assert summary["test_loss"] == pytest.approx(cross_entropy(forward(weights, tx), ty).mean(), rel=1e-12)
    assert summary["test_accuracy"] == pytest.approx((forward(weights, tx).argmax(1) == ty).mean())
    assert (summary["format_version"], summary["ranks"], summary["steps"], summary["parameters"]) == (1, 4, 24, 57)
    assert (summary["job"]["epochs"], summary["job"]["inputs"], summary["job"]["seed"]) == (4, {"input": 5}, 0)
    for spread in (summary["phases"]["load"], summary["phases"]["checkpoint"], summary["bytes"]):
        assert 0 < spread["min"] <= spread["max"]


def test_short_last_batch_is_weighted_by_its_samples(shale):
    data = {"train": part("train", np.array([1.0, 2, 3]), np.zeros(3))}
    job = write_job(data=data, model=[dense(1, bias=False, init="ones")], loss="mse", epochs=1, batch=4)
    shale("train", job, "--set", "optimizer={type: sgd, lr: 1}", "--out", "run", ranks=2)
    assert read_tensors("run/model.safetensors")["0.weight"].item() == pytest.approx(1 - 28 / 3)


def test_generated_data_are_learnable_and_the_same_on_any_ranks(shale):
    data = {"generate": "table", "size": 600, "features": 9, "classes": 3}
    shale("train", write_job(data=data, batch=50), "--out", "one", "--quiet")
    shale("train", write_job(data=data | {"size": 200, "per_rank": True}, batch=50), "--out", "three", ranks=3)
    assert read_summary("one")["test_accuracy"] > 0.9
    one, three = (read_record(f"{run}/checkpoint.safetensors")["run"]["fingerprint"] for run in ("one", "three"))
    assert one == three
    assert read_summary("three")["test_loss"] == pytest.approx(read_summary("one")["test_loss"], rel=1e-9)


def test_example_runs(shale):
    result = shale("train", shale.root / "examples/generated.yaml", "--set", "data.size=256", "--quiet")
    assert result.stdout == ""
    assert read_summary("runs/generated")["epochs"] == 5


@pytest.mark.parametrize("method", ["standard", "max", "l1", "files"])
def test_normalization_is_the_same_as_scaling_the_data(shale, method):
    x, y = samples()
    x = np.abs(x) + 100
    x[:, 2] = 0.1 if method != "l1" else 0  # constant, with a mean that rounds
    x[3] *= method != "l1"
    deviation = np.where(np.ptp(x, axis=0) == 0, 1, x.std(0))
    np.save("mean.npy", x.mean(0))
    write_table("std.txt", None, deviation)
    scaled = {"max": x / x.max(), "l1": x / np.maximum(x.sum(1, keepdims=True), 1e-300)}.get(
        method, (x - x.mean(0)) / deviation
    )
    normalize = {"mean": "mean.npy", "std": "std.txt"} if method == "files" else method
    keys = {"optimizer": {"type": "sgd", "lr": 0.1}}
    job = write_job(data={"train": part("raw", x, y), "normalize": normalize}, **keys)
    shale("train", job, "--out", "raw", ranks=3 if method == "standard" else 1)
    shale("train", write_job(data={"train": part("scaled", scaled, y)}, **keys), "--out", "scaled")
    shale("predict", "raw/model.safetensors", "--features", "raw_x.npy", "--out", "y.npy")
    assert_allclose(np.load("y.npy"), forward(read_tensors("scaled/model.safetensors"), scaled), atol=1e-9)


def test_regression_reports_in_the_targets_units(shale):
    x, _ = samples()
    y = 1000 + 50 * x[:, :2]
    files = part("train", x, y)
    data = {"train": files, "test": files, "normalize_targets": "standard"}
    shale("train", write_job(data=data, model=[dense(2)], loss="mse", epochs=30), "--out", "run")
    shale("predict", "run/model.safetensors", "--features", "train_x.npy", "--out", "y.npy")
    error, summary = np.load("y.npy") - y, read_summary("run")
    assert np.abs(error).max() < 5
    assert summary["test_rmse"] == pytest.approx(np.sqrt((error**2).mean()), rel=1e-6)
    assert summary["test_r2"] > 0.99 and summary["test_accuracy"] is None


def test_later_tables_are_matched_by_name(shale):
    (x, y), (vx, vy) = samples(), samples(9, seed=1)
    names = np.array(["ant", "bee", "cat"])
    write_table(
        "train.csv", ["key", *"abc", "kind", *"de", "note"], range(40), *x.T[:3], names[y], *x.T[3:], ["n"] * 40
    )
    write_table("valid.csv", [*"edcba", "kind", "extra"], *vx.T[::-1], names[vy], ["word"] * 9, separator=";")
    data = {
        "train": {"table": "train.csv", "target": "kind", "id": "key", "ignore": ["note"]},
        "valid": {"table": "valid.csv"},
    }
    shale("train", write_job(data=data), "--out", "table", ranks=2)
    shale("train", write_job(data={"train": part("train", x, y), "valid": part("valid", vx, vy)}), "--out", "arrays")
    assert read_summary("table")["valid_loss"] == pytest.approx(read_summary("arrays")["valid_loss"], rel=1e-9)
    assert read_record("table/model.safetensors")["data"]["classes"] == list(names)


def test_sample_weights_count_like_repeats(shale):
    x, y = samples(12)
    repeats = np.arange(12) % 3
    write_table("train.txt", None, *x.T, np.where(repeats, y, -1), repeats, separator=" ")  # weight 0 needs no label
    shale(
        "train", write_job(data={"train": {"table": "train.txt", "target": 5, "weights": -1}}, batch=99), "--out", "a"
    )
    data = {"train": part("train", x.repeat(repeats, 0), y.repeat(repeats))}
    shale("train", write_job(data=data, batch=99), "--out", "b")
    assert_allclose(*(read_tensors(f"{run}/model.safetensors")["0.weight"] for run in "ab"), atol=1e-10)


def test_classes_may_be_named_by_numbers(shale):
    x, y = samples(classes=2)
    write_table("train.csv", None, *x.T, 2 * y - 1)
    keys = {"model": [dense(1)], "loss": "bce_with_logits"}
    shale(
        "train",
        write_job(data={"train": {"table": "train.csv", "target": 5}, "classes": [-1, 1]}, **keys),
        "--out",
        "a",
    )
    shale("train", write_job(data={"train": part("train", x, y)}, **keys), "--out", "b")
    assert_array_equal(*(read_tensors(f"{run}/model.safetensors")["0.weight"] for run in "ab"))


def test_patience_stops_and_the_best_weights_are_kept(shale):
    vx, vy = samples(30, seed=1)
    vy[::3] = 1  # so that the validation loss soon rises
    data = {"train": part("train", *samples()), "valid": part("valid", vx, vy)}
    shale(
        "train", write_job(data=data, epochs=99, evaluate={"every": 2, "keep": "best", "patience": 3}), "--out", "run"
    )
    losses = [line["valid_loss"] for line in read_metrics("run")]
    assert losses[::2] == [None] * (len(losses) // 2)
    best = losses.index(min(losses[1::2])) + 1
    assert (read_summary("run")["kept_epoch"], len(losses)) == (best, best + 6)
    kept = cross_entropy(forward(read_tensors("run/model.safetensors"), vx), vy).mean()
    assert kept == pytest.approx(losses[best - 1], rel=1e-12)


def test_a_layers_own_file_wins_over_the_weights(shale):
    ones = {"0.weight": np.ones((6, 5)), "0.bias": np.ones(6), "1.weight": np.ones((3, 6)), "1.bias": np.ones(3)}
    Path("sub").mkdir()
    write_tensors("sub/own.safetensors", {"weight": np.full((6, 5), 0.25, "<f2"), "bias": np.zeros(6, "<f2")})
    data = {"train": {key: f"../{name}" for key, name in part("train", *samples()).items()}}
    job = write_job("sub/job.yaml", data=data, model=[dense(6, weights="own.safetensors"), dense(3)], epochs=0)
    shale("train", job, "--weights", write_tensors("all.safetensors", ones), "--out", "deep/er/run")
    weights = read_tensors("deep/er/run/model.safetensors")
    assert (weights["0.weight"] == 0.25).all() and (weights["1.weight"] == 1).all()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_job_file_saved_on_windows(shale, encoding):
    Path("saved.yaml").write_bytes(Path(write_job()).read_text().replace("\n", "\r\n").encode(encoding))
    saved, plain = (shale("info", name).stdout.split("  process")[0] for name in ("saved.yaml", "job.yaml"))
    assert saved.replace("saved", "job") == plain


def test_report_is_self_contained_and_keeps_names_as_text(shale):
    name, files = "<img src=x onerror='a&b'>", part("train", *samples())
    job = write_job("<b>.yaml", data={"train": files, "valid": files}, model=[dense(3, name=name)])
    shale("train", job, "--out", "run")
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(Path("run/report.html").read_text())
    assert name in texts and "<b>.yaml" in texts
    assert not [tag for tag, attributes in tags if tag == "script" or {"src", "href"} & set(attributes)]
    assert [len(attributes["points"].split()) for tag, attributes in tags if tag == "polyline"] == [3, 3, 3]


def test_info_describes_a_launch_without_allocating(shale):
    job = write_job(model=[dense(1_000_000), dense(1_000_000), dense(3)], layout="element", dtype="float32")
    assert re.search(r"weights +4(\.00)? TB", shale("info", job).stdout)
    for flags in (["--ranks", "16"], ["--grid", "2x8"]):
        text = shale("info", job, *flags).stdout
        assert re.search(r"weights +250 GB", text) and re.search(r"1 +dense +\[1000000\] +element", text)


def test_bench_times_a_job(shale):
    report = json.loads(shale("bench", "train", write_job(), "--warmup", 1, "--repeats", 2, "--json", ranks=2).stdout)
    shale("train", "job.yaml", "--out", "run")
    assert report["loss"] == pytest.approx(read_metrics("run")[2]["train_loss"], rel=1e-9)
    assert report["seconds"] * 6 == pytest.approx(report["pass_seconds"])
    assert report["bytes"]["min"] > 0 and report["phases"]["load"]["max"] == 0

    report = json.loads(shale("bench", "predict", "job.yaml", "--repeats", 1, "--json").stdout)
    shale("train", "job.yaml", "--set", "epochs=0", "--out", "fresh")
    outputs = forward(read_tensors("fresh/model.safetensors"), samples()[0])
    assert report["output_norm"] == pytest.approx(np.linalg.norm(outputs))


@pytest.mark.parametrize("names", [["True", "False", "2"], ["3", "2", "J"]])
def test_classes_that_look_like_numbers_are_names(shale, names):
    x, y = samples()
    table = write_table("train.csv", [*"abcde", "kind"], *(x + 9 * np.eye(3, 5)[y]).T, np.array(names)[y])
    job = write_job(data={"train": {"table": table, "target": "kind"}, "classes": names}, epochs=9)
    shale("train", job, "--out", "run")
    shale("predict", "run/model.safetensors", "--features", table, "--out", "out.csv")
    assert [line.split(",")[0] for line in Path("out.csv").read_text().splitlines()[1:4]] == names


@pytest.mark.parametrize("target", [-1, "kind"])
def test_later_tables_inherit_the_target_by_name_or_place(shale, target):
    x, y = samples()
    data = {
        "train": {"table": write_table("train.csv", [*"abcde", "kind"], *x.T, y), "target": target},
        "valid": {"table": write_table("wider.csv", [*"abcde", "kind", "more"], *x.T, y, 2 - y)},
        "test": {"table": {"file": write_table("bare.csv", ["1,2,3,4,5,0"], *x.T, y)}, "skip": 1},
    }
    shale("train", write_job(data=data), "--out", "run")
    summary = read_summary("run")
    assert summary["valid_loss"] == summary["test_loss"] < 1
