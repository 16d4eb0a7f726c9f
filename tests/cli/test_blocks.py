"""Blocks in jobs: what they store, what recomputation saves, and the example that is made of them."""

import re
from pathlib import Path

import numpy as np
from jobs import dense, read_metrics, read_record, read_tensors, samples, write_job
from numpy.testing import assert_allclose

MODEL = "run/model.safetensors"


def test_stored_blocks_predict_as_numpy_does(shale):
    residual = [dense(5, "tanh", name="f"), {"type": "add", "inputs": ["input", "f"]}]
    model = [
        {"type": "block", "name": "deep", "times": 2, "recompute": True, "layers": residual},
        {"type": "block", "name": "loop", "times": 3, "shared": True, "layers": residual},
        dense(3),
    ]
    shale("train", write_job(model=model, micro_batch=3), "--out", "run", ranks=2)
    assert read_record(MODEL)["format_version"] == 3
    weights, x = read_tensors(MODEL), samples()[0]
    assert {name.rsplit(".", 1)[0] for name in weights} == {"deep.0.f", "deep.1.f", "loop.f", "2"}
    for name in "deep.0.f", "deep.1.f", "loop.f", "loop.f", "loop.f":
        x = x + np.tanh(x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"])
    shale("predict", MODEL, "--features", "train_x.npy", "--out", "y.npy", ranks=3)
    assert_allclose(np.load("y.npy"), x @ weights["2.weight"].T + weights["2.bias"], rtol=1e-10)


def test_a_layer_shares_the_weights_of_a_block_s_output(shale):
    width = samples()[0].shape[1]
    block = {"type": "block", "name": "b", "outputs": ["d"], "layers": [dense(width, name="d")]}
    shale("train", write_job(model=[block, dense(width, share="b.d"), dense(3)]), "--out", "run")
    weights, x = read_tensors(MODEL), samples()[0]
    for name in "b.d", "b.d", "2":
        x = x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]
    shale("predict", MODEL, "--features", "train_x.npy", "--out", "y.npy")
    assert_allclose(np.load("y.npy"), x, rtol=1e-10)


def test_model_without_blocks_keeps_the_first_format(shale):
    shale("train", write_job(), "--out", "run")
    assert read_record(MODEL)["format_version"] == 1


def test_block_past_the_layer_limit_is_refused_with_its_line(shale):
    block = {"type": "relu"}
    for _ in range(8):
        block = {"type": "block", "times": 1000, "layers": [block]}
    shale.refuses("train", write_job(model=[block]), saying=["job.yaml:3", "limit of 4096"], ranks=2)


def activation_bytes(shale, job):
    number, unit = re.search(r"activations +([\d.]+) (\w+)", shale("info", job).stdout).groups()
    return float(number) * {"kB": 1e3, "MB": 1e6, "GB": 1e9}[unit]


def test_meshgraphnet_keeps_only_the_inputs_of_its_rounds(shale):
    example = shale.root / "examples/meshgraphnet.yaml"
    Path("kept.yaml").write_text(example.read_text().replace("recompute: true", "recompute: false"))
    rounds, nodes, edges = 15, 1000, 5400
    inputs, one_round = (nodes + edges) * 128 * 4, activation_bytes(shale, "kept.yaml") / rounds
    assert activation_bytes(shale, example) < (rounds + 2) * inputs + one_round < 80e6  # two are gradients

    small = ["--set", "data.size=27", "--set", "data.snapshots=2", "--set", "epochs=1"]
    shale("train", example, "--out", "run", *small, ranks=2)
    shale("train", "kept.yaml", "--out", "kept", *small, ranks=2)
    assert read_metrics("run")[0]["train_loss"] == read_metrics("kept")[0]["train_loss"]
    recomputed, kept = read_tensors(MODEL), read_tensors("kept/model.safetensors")
    assert all((recomputed[name] == kept[name]).all() for name in kept)
