"""Jobs with `reproducible` write the same model file on any launch, and learn what ordinary ones do."""

from pathlib import Path

import numpy as np
import pytest
from jobs import dense, part, read_metrics, read_summary, read_tensors, samples, write_job, write_table
from numpy.testing import assert_allclose

NORMS = [dense(20, "relu"), {"type": "batch_norm"}, {"type": "dropout", "p": 0.2}, {"type": "layer_norm"}, dense(3)]
GRAPH = [{"type": "gcn", "units": 6, "activation": "tanh"}, {"type": "gat", "units": 20, "heads": 2}, dense(3)]


def table():
    data = {"train": part("train", *samples(200)), "valid": {"fraction": 0.2}, "normalize": "standard"}
    return {"data": data, "model": NORMS, "batch": 50, "micro_batch": 30}


def skewed():
    return {"data": {"generate": "skewed", "size": 90, "features": 5, "classes": 3}, "model": GRAPH, "batch": None}


def sparse():
    random = np.random.default_rng(0)
    x = random.normal(size=(50, 40)) * (random.random((50, 40)) < 0.1) * 10.0 ** random.integers(-3, 2, 40)
    rows, columns = x.nonzero()
    banner = f"%%MatrixMarket matrix coordinate real general\n50 40 {len(rows)}"
    features = write_table("x.mtx", [banner], rows + 1, columns + 1, x[rows, columns], separator=" ")
    np.savez("g.npz", edges=random.integers(0, 50, (2, 200)), labels=random.integers(0, 3, 50))
    data = {"edges": "g.npz:edges", "features": features, "targets": "g.npz:labels", "valid": {"fraction": 0.2}}
    return {"data": data | {"undirected": True}, "model": GRAPH, "batch": None}


def outcome(shale, *flags, **options):
    shale("train", "job.yaml", "--out", "run", *flags, **options)
    figures = [(line["train_loss"], line["valid_loss"], line["valid_accuracy"]) for line in read_metrics("run")]
    return Path("run/model.safetensors").read_bytes(), figures, read_summary("run")["test_loss"]


@pytest.fixture(autouse=True)
def on_the_cpu(shale):
    if shale.device != "cpu":
        pytest.skip("reproducible needs the CPU")


@pytest.mark.parametrize("make", [table, skewed, sparse])
def test_one_model_file_on_any_launch_and_across_a_resume(shale, make):
    write_job(**make(), dtype="float32", clip_norm=0.5, reproducible=True)
    want = outcome(shale, "--threads", 1)
    assert outcome(shale, "--force", "--threads", 3, ranks=2) == want
    shale("train", "job.yaml", "--out", "run", "--force", "--time-limit", "0:00:00", ranks=4, status=75)
    assert outcome(shale, "--resume", ranks=3) == want
    if "avx512" in shale("info").stdout.lower():
        assert outcome(shale, "--force", env={"SHALE_ISA": "avx2"}) == want


@pytest.mark.parametrize("make", [table, skewed, sparse])
def test_float64_follows_ordinary_training(shale, make):
    job = write_job(**make(), optimizer={"type": "sgd", "lr": 0.1})
    shale("train", job, "--out", "ordinary")
    shale("train", job, "--out", "run", "--set", "reproducible=true", ranks=3)
    got = read_tensors("run/model.safetensors")
    for name, want in read_tensors("ordinary/model.safetensors").items():
        assert_allclose(got[name], want, atol=1e-11)


def test_fill_values_that_get_no_gradient_set_no_scale(shale):
    table = write_table("c.csv", None, [1, -1, -999999], [0, 1, 2])
    loss = {"type": "cross_entropy", "class_weights": [1, 1, 0]}
    by_class = {"data": {"train": {"table": table, "target": -1}}, "loss": loss}
    Path("x.mtx").write_text("%%MatrixMarket matrix coordinate real general\n3 40 3\n1 1 1\n2 1 -1\n3 1 1e20\n")
    files = {"edges": write_table("e.txt", None, [0, 1, 1], [1, 0, 1], separator=" "), "features": "x.mtx"}
    split = write_table("s.txt", None, ["train", "train", "none"])
    by_split = {"data": files | {"targets": write_table("y.txt", None, [0, 1, 2]), "split": split}, "batch": None}
    for keys in by_class, by_split:
        job = write_job(**keys, model=[dense(3, init="zeros", bias=False)], dtype="float32")
        losses = []
        for key in "false", "true":
            shale("train", job, "--out", "run", "--force", "--set", f"reproducible={key}")
            losses.append(read_metrics("run")[-1]["train_loss"])
        assert losses[1] == pytest.approx(losses[0], rel=1e-4) and losses[0] < 0.95 * np.log(3)


def test_element_layout_and_other_words_are_refused_with_the_line(shale):
    shale.refuses("train", write_job(reproducible="exact"), saying=["job.yaml:8", "true, false or precise"])
    shale.refuses("train", write_job(reproducible=True, layout="element"), saying=["job.yaml:8", "element"], ranks=2)
