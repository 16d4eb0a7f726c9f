"""Files of format version 3 open, and mean what they did."""

import shutil
from pathlib import Path

import numpy as np
from jobs import read_metrics, read_record, read_tensors
from numpy.testing import assert_allclose

STORED = Path(__file__).parents[1] / "data/version3"


def test_model_forecasts_as_it_did(shale):
    """Its version is what makes an older Shale refuse it."""
    assert {read_record(STORED / f"{name}.safetensors")["format_version"] for name in ("model", "checkpoint")} == {3}
    flags = ["--features", STORED / "runs.npy", "--steps", 2, "--layout", "domain"]
    shale("predict", STORED / "model.safetensors", *flags, "--out", "out.npy", ranks=2)
    assert_allclose(np.load("out.npy"), np.load(STORED / "forecast.npy"), atol=1e-10)


def test_checkpoint_resumes_to_the_stored_model(shale):
    Path("run").mkdir()
    shutil.copy(STORED / "checkpoint.safetensors", "run")
    assert "resuming after step 4" in shale("train", STORED / "job.yaml", "--out", "run", "--resume", ranks=2).stdout
    assert [line["epoch"] for line in read_metrics("run")] == [1, 2, 3, 4]
    got, want = read_tensors("run/model.safetensors"), read_tensors(STORED / "model.safetensors")
    assert got.keys() == want.keys()
    for name in want:
        assert_allclose(got[name], want[name], atol=1e-8)
