"""The scaling harness on tiny problems. Nothing here looks at a time."""

import csv
import json
import os
import subprocess
import sys

import pytest

from support.built import BUILD, LAUNCH, ROOT

TINY = ["apply=64", "redistribute=96", "matmul=48", "dense=24", "mesh=1000", "skewed=2000", "dense_width=160"]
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
    assert len(rows) == 20
    for row in rows:
        assert row["correct"] == "True"
        assert (row["oversubscribed"] == "True") == (row["ranks"] == "4") == (row["speedup"] == "")
        assert float(row["messages_mean"]) == pytest.approx(float(row["messages_formula"]), rel=0.05), row
        assert float(row["bytes_mean"]) == pytest.approx(float(row["bytes_formula"]), rel=0.05, abs=64), row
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
    for name, script in {"sbatch": 'exec sh "$2"', "srun": f'n=${{1#*=}}; shift 3; exec "{LAUNCH}" "$n" "$@"'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    folder = tmp_path / "a study"
    assert "0 of 2 points" in study(folder, *APPLY, "--launcher", "slurm", "--sbatch-flags=--time=5").stdout
    assert "#SBATCH --ntasks=2" in (folder / "slurm/2x1.sbatch").read_text()
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    subprocess.run(["sh", folder / "slurm/submit.sh"], env=env, check=True, timeout=120)
    assert "2 of 2 points" in study(folder).stdout


def test_plots_are_drawn(tmp_path):
    pytest.importorskip("matplotlib")
    study(tmp_path, *APPLY, "--ranks", 1, "--plots", "svg")
    assert "Model, not measured" in (tmp_path / "plots/strong-model.svg").read_text()
    assert len(list((tmp_path / "plots").iterdir())) == 7
