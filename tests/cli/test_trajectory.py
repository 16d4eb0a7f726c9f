"""Training follows PyTorch step for step; tests/data/make_trajectory.py recorded the way."""

import json

import numpy as np
import pytest
from jobs import part, read_metrics, read_tensors, write_job, write_tensors


@pytest.mark.parametrize("ranks, layout", [(1, "column"), (3, "column"), (4, "element")])
def test_training_follows_pytorch(shale, ranks, layout):
    record = json.loads((shale.root / "tests/data/trajectory.json").read_text())
    job = write_job(data={"train": part("train", record["x"], record["y"])}, layout=layout, **record["job"])
    write_tensors("start.safetensors", {key: np.array(value) for key, value in record["start"].items()})
    shale("train", job, "--weights", "start.safetensors", "--out", "run", ranks=ranks)
    np.testing.assert_allclose([line["train_loss"] for line in read_metrics("run")], record["losses"], rtol=1e-10)
    weights = read_tensors("run/model.safetensors")
    assert weights.keys() == record["end"].keys()
    for key, value in record["end"].items():
        np.testing.assert_allclose(weights[key], value, rtol=1e-9, atol=1e-11, err_msg=key)
    shale("predict", "run/model.safetensors", "--features", "train_x.npy", "--out", "logits.npy")
    np.testing.assert_allclose(np.load("logits.npy"), record["predictions"], rtol=1e-9, atol=1e-11)
