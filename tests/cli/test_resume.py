"""Checkpoints: a run that is stopped, killed or damaged goes on to the model of an undisturbed one."""

import random
import re
import resource
import shlex
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from jobs import dense, part, read_metrics, read_record, read_summary, read_tensors, samples, write_job
from numpy.testing import assert_allclose

from support.built import BUILD, LAUNCH

LATEST, PREVIOUS = Path("run/checkpoint.safetensors"), Path("run/checkpoint.previous.safetensors")


def noisy_job(**keys):
    vx, vy = samples(30, seed=1)
    vy[::3] = 1  # so that the best epoch is not the last
    defaults = {
        "data": {"train": part("train", *samples()), "valid": part("valid", vx, vy), "normalize": "standard"},
        "model": [dense(8, "relu"), {"type": "batch_norm"}, {"type": "dropout", "p": 0.3}, dense(3)],
        "schedule": {"type": "step", "every": 2, "gamma": 0.9},
        "evaluate": {"keep": "best"},
        "checkpoint": {"every": 1},
        "epochs": 4,
    }
    return write_job(**defaults | keys)


def history(folder):
    return [(line["epoch"], line["train_loss"], line["valid_loss"]) for line in read_metrics(folder)]


def assert_same_run(folder="run", reference="whole"):
    assert Path(folder, "model.safetensors").read_bytes() == Path(reference, "model.safetensors").read_bytes()
    assert history(folder) == history(reference)
    assert not [path.name for path in Path(folder).iterdir() if path.name.startswith(".")]


def wait_for_training(process):
    assert process.stdout.readline().startswith("training")


def flip_bit(path, position):
    content = bytearray(path.read_bytes())
    content[position] ^= 1
    path.write_bytes(content)


def test_more_epochs_continue_a_finished_run(shale):
    job = noisy_job(evaluate={"keep": "best", "every": 2})
    shale("train", job, "--out", "whole", ranks=2)
    assert read_summary("whole")["kept_epoch"] == 2
    shale("train", job, "--out", "run", "--resume", "--set", "epochs=3", ranks=2)
    shale("train", Path(job).rename("renamed.yaml"), "--out", "run", "--resume", ranks=2)
    assert_same_run()
    summary = read_summary("run")
    assert "finished" in shale("train", "renamed.yaml", "--out", "run", "--resume").stdout
    assert read_summary("run") == summary


@pytest.mark.parametrize("ranks", [1, 2])
def test_time_limit_stops_within_an_epoch(shale, ranks):
    job = noisy_job(epochs=2)
    shale("train", job, "--out", "whole", ranks=ranks)
    for _ in range(2):
        shale("train", job, "--out", "run", "--resume", "--time-limit", "0:00:00", ranks=ranks, status=75)
        assert read_record(LATEST)["progress"]["batches"] > 0
    assert not Path("run/model.safetensors").exists() and not Path("run/summary.json").exists()
    shale.refuses("train", job, "--out", "run", "--resume", "--set", "batch=8", saying="batch is 7 there, but 8 here")
    shale("train", job, "--out", "run", "--resume", ranks=ranks)
    assert_same_run()


def test_checkpoint_loads_on_other_ranks_in_another_layout(shale):
    job = noisy_job(model=[dense(8, "relu"), {"type": "dropout", "p": 0.3}, dense(3)])
    shale("train", job, "--out", "whole")
    shale("train", job, "--out", "run", "--time-limit", "0:00:00", ranks=3, status=75)
    shale("train", job, "--out", "run", "--resume", "--set", "layout=element", ranks=4)
    assert_allclose(history("run"), history("whole"), rtol=1e-9)
    for name, values in read_tensors("whole/model.safetensors").items():
        assert_allclose(read_tensors("run/model.safetensors")[name], values, atol=1e-9)


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM, signal.SIGINT])
def test_signal_stops_at_a_checkpoint(shale, number):
    process = shale.start("train", noisy_job(epochs=10**9, checkpoint=None), "--out", "run")
    wait_for_training(process)
    shale.refuses("train", "job.yaml", "--out", "run", "--force", saying="another job")
    process.send_signal(number)
    assert "--resume" in process.communicate(timeout=60)[0] and process.returncode == 75
    assert len(history("run")) == read_record(LATEST)["progress"]["epochs"]


def series_job(**keys):
    np.save("runs.npy", np.random.default_rng(0).normal(size=(3, 6, 2, 5)))
    data = {"train": {"series": "runs.npy"}, "valid": {"fraction": 0.34}, "rollout": 2, "stream": True}
    rounds = [{"type": "conv", "channels": 2, "kernel": 3, "padding": "same"}, {"type": "noise", "std": 0.1}]
    model = [{"type": "block", "times": 2, "recompute": True, "layers": rounds}, {"type": "gru", "units": 2}]
    return noisy_job(inputs={"input": {"field": "channels_first"}}, data=data, model=model, loss="mse", batch=2, **keys)


@pytest.mark.parametrize("write, kills", [(noisy_job, 35), (series_job, 15)])
def test_kills_at_any_moment_lose_nothing(shale, write, kills):
    job, moments = write(epochs=3 * kills, checkpoint={"minutes": 0}), random.Random(1)  # most of it is checkpoints
    shale("train", job, "--out", "whole", "--set", "checkpoint=null")
    endings = []
    for _ in range(kills):
        process = shale.start("train", job, "--out", "run", "--resume")
        process.stdout.readline()
        time.sleep(moments.uniform(0, 0.015))
        process.kill()
        process.communicate()
        endings.append(process.returncode)
    assert -signal.SIGKILL in endings and set(endings) <= {0, -signal.SIGKILL}
    shale("train", job, "--out", "run", "--resume", "--set", "checkpoint=null")
    assert_same_run()


@pytest.mark.parametrize("damage", ["data", "header", "cut", "gone"])
def test_previous_checkpoint_stands_in(shale, damage):
    job = noisy_job()
    shale("train", job, "--out", "whole")
    shale("train", job, "--out", "run", "--set", "epochs=3")
    if damage == "cut":
        LATEST.write_bytes(LATEST.read_bytes()[:-9])
    elif damage == "gone":
        LATEST.unlink()
    else:
        flip_bit(LATEST, -9 if damage == "data" else LATEST.read_bytes().index(b"steps") + 8)
    warnings = shale("train", job, "--out", "run", "--resume").stderr
    assert (f"shale: warning: {LATEST}" in warnings) == (damage != "gone")
    assert_same_run()


def test_two_damaged_checkpoints_are_refused_and_left(shale):
    shale("train", noisy_job(), "--out", "run")
    for path in (LATEST, PREVIOUS):
        flip_bit(path, -1)
    shale.refuses("train", "job.yaml", "--out", "run", "--resume", saying="no sound checkpoint", ranks=2)
    assert LATEST.exists() and PREVIOUS.exists() and len(history("run")) == 4


def test_another_job_is_refused_by_its_difference(shale):
    job = noisy_job(epochs=2, evaluate=None)
    shale("train", job, "--out", "run")
    x, y = samples()
    np.save("swapped.npy", x[[1, 0, *range(2, 40)]])
    np.save("relabelled.npy", np.roll(y, 1))
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    for setting, words in {
        "model.0.units=9": "layers.0.units is 8 there, but 9 here",
        "model.2.p=0.4": "layers.2.p is 0.3 there, but 0.4 here",
        "seed=1": "seed is 0 there",
        "optimizer.type=sgd": "optimizer.type is adam there, but sgd here",
        "data.train.features=swapped.npy": "train_features",
        "data.train.targets=relabelled.npy": "train_targets",
        "data.normalize=max": "normalize is standard there, but max here",
        "evaluate.keep=best": "best epoch",
        "epochs=1": "epoch 2",
    }.items():
        shale.refuses("train", job, "--out", "run", "--resume", "--set", setting, saying=words)
    assert {path: path.read_bytes() for path in Path("run").iterdir()} == before


def test_finished_run_without_checkpoints_is_left_alone(shale):
    shale("train", noisy_job(), "--out", "run")
    LATEST.unlink()
    PREVIOUS.unlink()
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    assert "finished" in shale("train", "job.yaml", "--out", "run", "--resume", ranks=2).stdout
    assert {path: path.read_bytes() for path in Path("run").iterdir()} == before


def test_earlier_run_needs_force(shale):
    job = noisy_job()
    shale("train", job, "--out", "run")
    Path("run/notes.txt").write_text("mine")
    shale.refuses("train", job, "--out", "run", saying=["--resume", "--force"])
    shale.refuses("train", job, "--out", "run", "--force", "--set", "model.3.units=2", saying="label 2")
    assert len(history("run")) == 4
    shale("train", job, "--out", "run", "--force", "--set", "epochs=1")
    assert len(history("run")) == 1 and not PREVIOUS.exists() and Path("run/notes.txt").read_text() == "mine"


def test_failed_write_keeps_the_last_checkpoint(shale):
    job = noisy_job(model=[dense(9000, "relu"), dense(3)], optimizer={"type": "adam"}, epochs=2, batch=40)
    shale("train", job, "--out", "whole")
    shale("train", job, "--out", "run", "--set", "epochs=1")
    size = LATEST.stat().st_size // 2
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))}
    shale.refuses("train", job, "--out", "run", "--resume", status=1, saying=[str(LATEST), "cannot write"], **limit)
    assert read_record(LATEST)["progress"]["epochs"] == 1
    shale("train", job, "--out", "run", "--resume")
    assert_same_run()


def on_a_small_disk(options, script):
    """Runs shell commands with a file system at `disk` that only they can see."""
    Path("disk").mkdir()
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = f"mount -t tmpfs -o {options} none disk"
    if not shutil.which("unshare") or subprocess.run([*private, mount], capture_output=True).returncode != 0:
        pytest.skip("no private mounts here")
    train = shlex.join(map(str, [LAUNCH, 2, BUILD / "shale", "train", "job.yaml", "--out", "disk/run", "--resume"]))
    command = [*private, f"{mount}; train() {{ {train}; echo exit $?; }}; {script}"]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120)


def test_full_disk_keeps_the_last_checkpoint(shale):
    job = noisy_job(model=[dense(2000, "relu"), dense(3)], evaluate=None)  # 440 kB a checkpoint
    shale("train", job, "--out", "whole", "--device", "cpu", ranks=2)
    done = on_a_small_disk("size=700k", "train; mount -o remount,size=9m disk; train; cp -r disk/run run")
    assert re.findall(r"exit \d+|resuming after step \d+", done.stdout) == ["exit 1", "resuming after step 6", "exit 0"]
    assert done.stderr.count("No space left on device") == 1
    assert_same_run()


def test_read_only_folder_is_found_before_training(shale):
    noisy_job()
    done = on_a_small_disk("ro", "train")
    assert done.stdout == "exit 2\n" and done.stderr.count("shale: disk/run: cannot write") == 1


def test_loss_that_overflows_stops_and_keeps_a_good_checkpoint(shale):
    x = samples()[0]
    keys = {"model": [dense(1)], "loss": "mse", "optimizer": {"type": "sgd", "lr": 1e9}, "checkpoint": {"every": 1}}
    job = write_job(data={"train": part("train", x, x[:, 0])}, epochs=9, **keys)
    line = shale.refuses("train", job, "--out", "run", status=1, saying=["step", "is kept"], ranks=2)
    assert f"checkpoint of step {read_record(LATEST)['progress']['steps']} " in line
    assert np.isfinite(read_tensors(LATEST)["0.weight"]).all() and not Path("run/model.safetensors").exists()
    shale("train", job, "--out", "run", "--resume", "--set", "optimizer.lr=0.1")
