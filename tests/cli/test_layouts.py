"""`layout: auto`: what it chooses, what it says of that, and that training does not notice."""

import re

import numpy as np
import pytest

from cli.jobs import dense, part, read_summary, read_tensors, write_job

UNITS = {"bytes": 1, "B": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9}
CONV = {"type": "conv", "channels": 8, "kernel": 3, "padding": "same"}


def table(features, layers, batch, **keys):
    data = {"generate": "table", "size": max(4 * batch, 100), "features": features, "classes": 4}
    return write_job(data=data, model=[*layers, dense(4)], batch=batch, layout="auto", **({"epochs": 1} | keys))


def field(shape, layers, outputs, **keys):
    random = np.random.default_rng(0)
    data = {"train": part("train", random.normal(size=shape), random.normal(size=outputs))}
    inputs = {"input": {"field": "channels_first"}}
    return write_job(inputs=inputs, data=data, model=layers, loss="mse", layout="auto", epochs=1, **keys)


class Choice:
    def __init__(self, shale, job, ranks, *flags):
        self.text = shale("info", job, "--ranks", ranks, "--threads", 1, *flags).stdout
        self.layouts = re.findall(r"\] +(column|element|domain) +\d+\n", self.text)[1:]
        rows = re.findall(r"\n  (auto|column|element|domain) +(\S+) ms +(\S+) (\w+)", self.text)
        self.seconds = {name: float(time) for name, time, _, _ in rows}
        self.bytes = {name: float(size) * UNITS[unit] for name, _, size, unit in rows}
        parts = re.findall(r"\n  (?:weights|gradients|optimizer state|activations) +(\S+) (\w+)", self.text)
        self.planned_bytes = sum(float(size) * UNITS[unit] for size, unit in parts)


@pytest.fixture(autouse=True)
def on_the_cpu(shale):
    if shale.device != "cpu":
        pytest.skip("a GPU has other speeds")


def test_each_kind_of_work_gets_its_layout(shale):
    wide = Choice(shale, table(2048, [dense(2048)] * 3, 8), 2)
    assert wide.layouts[:3] == ["element"] * 3 and wide.seconds["auto"] <= wide.seconds["element"]
    narrow = Choice(shale, table(16, [dense(64)] * 3, 4096), 2)
    assert narrow.layouts == ["column"] * 4 and narrow.seconds["auto"] == narrow.seconds["column"]
    long = Choice(shale, field((1, 2, 8, 256, 8), [CONV], (1, 8, 8, 256, 8)), 4)
    assert "1 x 4 x 1 boxes" in long.text and long.seconds["auto"] < long.seconds["column"] / 2
    head = Choice(shale, field((8, 2, 32, 32), [CONV, {"type": "flatten"}, dense(1024)], (8, 1024), batch=8), 2)
    assert head.layouts == ["column", "column", "element"]
    exact = Choice(shale, table(2048, [dense(2048)], 8, reproducible=True), 4)
    for choice in wide, narrow, long, head, exact:
        assert 0.7 < choice.bytes["auto"] / choice.planned_bytes < 1.3


def test_the_process_grid_follows_the_weights_unless_it_is_given(shale):
    job = table(64, [dense(65536)], 64)
    assert "as a 16x1 grid" in Choice(shale, job, 16).text
    assert "as a 4x4 grid" in Choice(shale, job, 16, "--grid", "4x4").text


def test_memory_comes_before_time(shale):
    layers = [dense(1024)] * 8
    free = Choice(shale, table(1024, layers, 2048), 64)
    limit = 0.6 * free.bytes["auto"]
    tight = Choice(shale, table(1024, layers, 2048, rank_memory=limit), 64)
    assert tight.bytes["auto"] <= limit and tight.seconds["auto"] > free.seconds["auto"]
    assert re.search(r"\n  column .* does not fit", tight.text)
    assert "no layout keeps within rank_memory" in shale("info", table(1024, layers, 2048, rank_memory=1)).stderr


def test_keys_of_the_job_are_kept_to(shale):
    layers = [dense(2048, layout="column"), dense(2048, name="a"), dense(2048, share="a")]
    assert Choice(shale, table(2048, layers, 8), 2).layouts[:3] == ["column", "element", "element"]
    assert set(Choice(shale, table(2048, layers, 8, reproducible=True), 2).layouts) == {"column"}
    assert "2 x 1 boxes" in Choice(shale, field((1, 2, 8, 256), [CONV], (1, 8, 8, 256), split=[2]), 4).text
    shale.refuses("info", field((1, 2, 8, 256), [CONV], (1, 8, 8, 256), split=[3]), "--ranks", 4, saying="3 parts")
    shale.refuses("info", table(4, [dense(4, layout="auto")], 8), saying="expected column|element|domain")


@pytest.mark.parametrize("ranks", [2, 4])
def test_training_and_prediction_give_what_one_rank_does(shale, ranks):
    block = {"type": "block", "times": 2, "shared": True, "layers": [dense(256, "tanh"), {"type": "layer_norm"}]}
    trunk = [CONV | {"channels": 24}, CONV, {"type": "max_pool", "kernel": 8}, {"type": "flatten"}]
    job = field((3, 2, 96, 32), [*trunk, dense(256), block, dense(2)], (3, 2), batch=1)
    assert {"domain", "element"} <= set(Choice(shale, job, ranks).layouts)
    for count in 1, ranks:
        shale("train", job, "--out", count, "--set", "optimizer={type: sgd, lr: 0.01}", ranks=count)
        model = f"{count}/model.safetensors"
        shale("predict", model, "--features", "train_x.npy", "--out", f"{count}.npy", "--layout", "auto", ranks=count)
    summary = read_summary(str(ranks))
    assert summary["job"]["layout"] == "auto" and np.prod(summary["split"]) == ranks and summary["element_layers"]
    np.testing.assert_allclose(np.load(f"{ranks}.npy"), np.load("1.npy"), atol=1e-10)
    for name, want in read_tensors("1/model.safetensors").items():
        np.testing.assert_allclose(read_tensors(f"{ranks}/model.safetensors")[name], want, atol=1e-10)


def test_a_launch_takes_the_process_grid_that_info_names(shale):
    job = table(16, [dense(16384)], 4)
    shale("train", job, "--out", "run", "--threads", 1, ranks=4)
    assert read_summary("run")["grid"] == re.search(r"as a (\w+) grid", Choice(shale, job, 4).text)[1] != "2x2"


def test_a_prediction_keeps_its_bits(shale):
    job = field((2, 2, 16, 16), [CONV, {"type": "flatten"}, dense(1024)], (2, 1024), dtype="float32")
    shale("train", job, "--out", "run")
    for ranks in 1, 2:
        flags = ["--features", "train_x.npy", "--out", f"{ranks}.npy", "--layout", "auto"]
        shale("predict", "run/model.safetensors", *flags, ranks=ranks)
    np.testing.assert_array_equal(np.load("2.npy"), np.load("1.npy"))


def assert_same_as_one_rank(shale, job, *settings):
    for ranks, flags in (1, []), (2, [word for setting in settings for word in ("--set", setting)]):
        shale("train", job, "--out", ranks, *flags, ranks=ranks)
    for name, want in read_tensors("1/model.safetensors").items():
        np.testing.assert_allclose(read_tensors("2/model.safetensors")[name], want, atol=1e-9)


def test_element_layers_border_fields_with_a_sample_on_each_rank(shale):
    head = [{"type": "flatten"}, {"type": "dropout"}, dense(6), {"type": "reshape", "shape": [2, 3]}]
    job = field((5, 2, 4), [CONV, *head, {"type": "field", "order": "channels_first"}], (5, 2, 3), batch=2)
    assert_same_as_one_rank(shale, job, "layout=element")


def test_a_field_lacks_the_axis_that_is_split(shale):
    line = [{"type": "global_pool"}, {"type": "reshape", "shape": [2, 4]}, {"type": "field", "order": "channels_first"}]
    job = field((3, 2, 6, 4), [CONV, *line], (3, 2, 4))
    assert_same_as_one_rank(shale, job, "layout=domain", "split=[2]")
    for ranks, flags in (1, []), (2, ["--layout", "domain", "--split", "2x1"]):
        shale(
            "predict", "1/model.safetensors", "--features", "train_x.npy", "--out", f"{ranks}.npy", *flags, ranks=ranks
        )
    np.testing.assert_allclose(np.load("2.npy"), np.load("1.npy"), atol=1e-12)
