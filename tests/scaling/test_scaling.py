"""The scaling harness on tiny problems. Nothing here looks at a time."""

import csv
import json
import os
import subprocess
import sys

import pytest

from support.built import BUILD, LAUNCH, ROOT

TINY = ["apply=64", "redistribute=96", "matmul=48", "dense=24", "mesh=1000", "skewed=2000", "dense_width=160"]
TINY += ["conv=12"]
APPLY = ["--work", "apply", "--layouts", "row", "--modes", "strong"]


def study(folder, *flags, status=0, env=None):
    command = [LAUNCH, 0, sys.executable, "-B", "-m", "benchmarks.scaling", folder, "--shale", BUILD / "shale"]
    command += ["--repeats", 1, "--calls", 2, "--plots", "--sizes", *TINY, *flags]
    done = subprocess.run(list(map(str, command)), cwd=ROOT, env=env, capture_output=True, text=True, timeout=240)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def rows_of(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def test_traffic_follows_the_formulas(tmp_path):
    study(tmp_path, "--ranks", 1, 4, "--modes", "strong", "--cores", 2)
    rows = rows_of(tmp_path / "results.csv")
    assert len(rows) == 22
    for row in rows:
        assert row["correct"] == "True"
        assert (row["oversubscribed"] == "True") == (row["ranks"] == "4") == (row["speedup"] == "")
        assert float(row["messages_mean"]) == pytest.approx(float(row["messages_formula"]), rel=0.05), row
        assert float(row["bytes_mean"]) == pytest.approx(float(row["bytes_formula"]), rel=0.05, abs=64), row
        stack = sum(float(seconds) for name, seconds in row.items() if name.endswith("_seconds"))
        assert stack == pytest.approx(float(row["seconds"])) and float(row["other_seconds"]) >= 0
    assert rows_of(tmp_path / "model.csv")[-1]["ranks"] == "1024"


def test_a_study_resumes_and_notices_a_wrong_result(tmp_path):
    study(tmp_path, *APPLY)
    lost, kept = (tmp_path / f"runs/apply-row-strong-{ranks}x1-1.json" for ranks in (1, 2))
    lost.unlink()
    kept.write_text(json.dumps(json.loads(kept.read_text()) | {"checked": False}))
    errors = study(tmp_path, status=1).stderr
    assert "[1/1]" in errors and "apply-row-strong-2x1: wrong result" in errors
    assert [row["correct"] for row in rows_of(tmp_path / "results.csv")] == ["True", "False"]
    assert "use another folder" in study(tmp_path, "--dtype", "float64", status=2).stderr


def test_slurm_scripts_run_and_are_collected(tmp_path):
    srun = f'[ "$1" = --mpi=list ] && exec echo none pmi2 pmix; n=${{1#*=}}; shift 4; exec "{LAUNCH}" "$n" "$@"'
    for name, script in {"sbatch": 'exec sh "$2"', "srun": srun}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    folder, env = tmp_path / "a study", os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert "0 of 2 points" in study(folder, *APPLY, "--launcher", "slurm", "--sbatch-flags=--time=5", env=env).stdout
    assert "#SBATCH --ntasks=2" in (folder / "slurm/2x1.sbatch").read_text()
    subprocess.run(["sh", folder / "slurm/submit.sh"], env=env, check=True, timeout=120)
    assert "2 of 2 points" in study(folder).stdout


def test_a_job_of_the_users_own(tmp_path):
    job = tmp_path / "my $job$.yaml"
    job.write_text(
        "data: {generate: table, size: 64, classes: 2}\nmodel: [{type: dense, units: 2}]\nloss: cross_entropy"
    )
    study(tmp_path / "own", "--job", job)
    rows = rows_of(tmp_path / "own/results.csv")
    assert [(row["layout"], row["mode"], row["correct"], row["bytes_formula"]) for row in rows] == [
        ("own", "strong", "True", "")
    ] * 2

    flags = ["--job", job, "--modes", "weak", "--layouts", "element", "--sizes", "job=16"]
    study(tmp_path / "weak", *flags)
    points = json.loads((tmp_path / "weak/results.json").read_text())["points"]
    assert [point["runs"][0]["steps"] for point in points] == [4, 2]


def test_plots_say_what_they_show(tmp_path):
    pytest.importorskip("matplotlib")
    study(tmp_path, "--work", "dense", "--layouts", "column", "--modes", "strong", "--ranks", 1, "--plots", "svg")
    assert "Model, not measured" in (tmp_path / "plots/strong-model.svg").read_text()
    plots = [path.read_text() for path in (tmp_path / "plots").iterdir()]
    assert len(plots) == 7
    assert all(words in plot for plot in plots for words in ("batch 24", "data parallel", "Shale "))
