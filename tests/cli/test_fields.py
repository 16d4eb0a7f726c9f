"""Jobs on grids: files in each order, splits, masks, other sizes and what is refused, against NumPy."""

import re

import numpy as np
import pytest
from jobs import dense, part, read_metrics, read_summary, read_tensors, write_job

MODEL = "run/model.safetensors"


def conv(channels, **keys):
    return {"type": "conv", "channels": channels, "kernel": 3, "padding": "same", "padding_mode": "circular", **keys}


def convolve(weights, name, x):
    kernel, total = weights[f"{name}.weight"], weights[f"{name}.bias"][:, None, None]
    for i, j in np.ndindex(3, 3):
        total = total + np.einsum("oc,ncyx->noyx", kernel[:, :, i, j], np.roll(x, (1 - i, 1 - j), (2, 3)))
    return total


def forward(x):
    weights = read_tensors(MODEL)
    return convolve(weights, 1, np.tanh(convolve(weights, 0, x)))


def fields(count=6, grid=(5, 7), seed=0):
    x = np.random.default_rng(seed).normal(size=(count, 2, *grid))
    return x, np.roll(x, 1, 3)[:, ::-1] ** 2


def field_job(x, y, order="channels_first", data=None, **keys):
    both = {"train": part("train", x, y), "test": part("test", x, y)} | (data or {})
    defaults = {"model": [conv(4, activation="tanh"), conv(2)], "loss": "mse", "batch": 4, "epochs": 2}
    return write_job(inputs={"input": {"field": order}}, data=both, **(defaults | keys))


def predict(shale, x, *flags, ranks=1):
    np.save("new.npy", x)
    shale("predict", MODEL, "--features", "new.npy", "--out", "out.npy", *flags, ranks=ranks)
    return np.load("out.npy")


@pytest.mark.parametrize("order, axis", [("channels_first", 1), ("channels_last", 3)])
def test_files_keep_their_order_and_a_model_runs_on_other_grids(shale, order, axis):
    x, y = fields()
    job = field_job(np.moveaxis(x, 1, axis), np.moveaxis(y, 1, axis), order, layout="domain")
    shale("train", job, "--out", "run", ranks=3)
    assert read_summary("run")["test_loss"] == pytest.approx(np.mean((forward(x) - y) ** 2), rel=1e-12)

    other = fields(3, (2, 9), 1)[0]  # which leaves ranks with nothing
    found = predict(shale, np.moveaxis(other, 1, axis), "--split", "4x1", ranks=4)
    np.testing.assert_allclose(found, np.moveaxis(forward(other), 1, axis), atol=1e-13)
    assert (
        np.array_equal(predict(shale, np.asfortranarray(np.moveaxis(other, 1, axis))), found) or shale.device != "cpu"
    )


def test_every_split_trains_to_the_same_bits(shale):
    if shale.device != "cpu":
        pytest.skip("reproducible needs the CPU")
    x = fields(7)[0]
    layers = [conv(4), {"type": "batch_norm"}, {"type": "dropout", "p": 0.2}, {"type": "max_pool", "kernel": 2}]
    job = field_job(
        x,
        np.arange(7) % 3,
        model=[*layers, {"type": "flatten"}, dense(3)],
        loss="cross_entropy",
        reproducible=True,
        dtype="float32",
    )
    shale("train", job, "--out", "run")
    for split in "[1, 3]", "[2]":
        shale(
            "train",
            job,
            "--out",
            "other",
            "--force",
            "--set",
            "layout=domain",
            "--set",
            f"split={split}",
            ranks=3 if "3" in split else 4,
        )
        found = read_tensors("other/model.safetensors")
        assert all(np.array_equal(found[name], values) for name, values in read_tensors(MODEL).items())
        assert read_metrics("other")[-1]["train_loss"] == read_metrics("run")[-1]["train_loss"]


def test_a_mask_weighs_cells_and_hides_nan_from_the_normalisation(shale):
    x, y = fields()
    x = x * [[[3]], [[0.1]]] + [[[10]], [[-2]]]
    mask = np.random.default_rng(1).integers(0, 3, (5, 7)).astype(float)
    np.save("mask.npy", mask)
    sea, holed = mask > 0, np.where(mask > 0, x, np.nan)
    job = field_job(
        holed, np.where(sea, y, np.nan), data={"mask": "mask.npy", "normalize": "standard"}, layout="domain"
    )
    shale("train", job, "--out", "run", ranks=2)

    mean, deviation = (statistic(holed, (0, 2, 3), keepdims=True) for statistic in (np.nanmean, np.nanstd))
    expected = forward(np.where(sea, (x - mean) / deviation, 0))
    np.testing.assert_allclose(predict(shale, holed, "--mask", "mask.npy", ranks=3), expected, atol=1e-12)
    loss = np.average(np.mean((expected - y) ** 2, (0, 1)), weights=mask)
    assert read_summary("run")["test_loss"] == pytest.approx(loss, rel=1e-12)
    shale.refuses("predict", MODEL, "--features", "new.npy", "--out", "out.npy", saying="new.npy", ranks=2)


def test_class_ids_for_each_cell(shale):
    x = fields()[0]
    labels = (x[:, 0] > 0).astype(np.int32)
    shale("train", field_job(x, labels, loss="cross_entropy", layout="domain"), "--out", "run", ranks=2)
    chosen = forward(x).argmax(1)
    assert read_summary("run")["test_accuracy"] == pytest.approx(np.mean(chosen == labels))
    assert np.array_equal(predict(shale, x, ranks=3).argmax(1), chosen)


def test_cells_may_have_labels_that_do_not_count_from_0(shale):
    x = fields()[0]
    labels = (x[:, 0] > 0).astype(np.int32)
    losses = []
    for targets, data in (labels, {}), (4 - 3 * labels, {"classes": [4, 1]}):
        shale("train", field_job(x, targets, data=data, loss="cross_entropy"), "--out", "run", "--force", ranks=2)
        losses.append(read_summary("run")["test_loss"])
    assert losses[0] == losses[1]


def test_micro_batches_of_plain_targets_beside_a_split_grid(shale):
    job = field_job(
        fields(7)[0], np.arange(7) % 3, model=[conv(2), {"type": "flatten"}, dense(3)], loss="cross_entropy"
    )
    shale("train", job, "--out", "run")
    shale("train", job, "--out", "other", "--set", "layout=domain", "--set", "micro_batch=3", ranks=2)
    assert read_summary("other")["test_loss"] == pytest.approx(read_summary("run")["test_loss"], rel=1e-9)

    np.save("flat.npy", np.ones((7, 2, 0, 7)))
    shale.refuses("predict", MODEL, "--features", "flat.npy", "--out", "out.npy", saying="[2, 0, 7]")
    shale.refuses("train", job, "--set", "data.train.features=flat.npy", saying="no cells")


def test_what_cannot_work_is_named(shale):
    x, y = fields()
    shale.refuses(
        "train",
        field_job(x, y[..., :6]),
        saying=["train_y.npy", "[2, 5, 6]", "[2, 5, 7]", "2 channels on 5 x 7"],
        ranks=2,
    )
    shale.refuses("train", field_job(x, y, layout="domain", split=[2, 2]), saying="4 parts", ranks=3)
    np.save("mask.npy", np.ones((7, 5)))
    shale.refuses("train", field_job(x, y, data={"mask": "mask.npy"}), saying=["mask.npy", "[7, 5]", "5 x 7"])
    plain = write_job(model=[conv(2)])
    shale.refuses("train", plain, saying=["layer '0'", "field"])
    x[4, 1, 3, 2] = np.inf
    shale.refuses("train", field_job(x, y, layout="domain"), saying=["train_x.npy", "[3, 2]"], ranks=3)


def activation_bytes(text):
    number, prefix = re.search(r"activations +(\S+) (.)B", text).groups()
    return float(number) * {"k": 1e3, "M": 1e6}[prefix]


def test_info_divides_the_memory_among_the_boxes(shale):
    job = field_job(*fields(1, (256, 256)), layout="domain", batch=1)
    one, eight = (shale("info", job, "--ranks", ranks).stdout for ranks in (1, 8))
    assert "4 x 2 boxes" in eight and re.search(r"conv +\[4, 256, 256\] +domain", eight)
    whole, box = activation_bytes(one), activation_bytes(eight)
    assert whole >= 256 * 256 * 8 * 8
    assert whole / 8 <= box < whole / 7
