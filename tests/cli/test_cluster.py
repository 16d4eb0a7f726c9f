"""The program under a launcher that MPI does not know, a limit on address space, and very many threads."""

import os
import resource
import shutil
import subprocess

import numpy as np
import pytest
from conftest import PROGRAM

from support.built import LAUNCH

BATCH = {"SLURM_NTASKS": "4", "SLURM_PROCID": "0"}
STEP = BATCH | {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "4"}
unsanitized = pytest.mark.skipif(
    PROGRAM.exists() and b"__asan_init" in PROGRAM.read_bytes(), reason="the sanitizer maps terabytes"
)


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        (STEP, ["srun started 4 tasks", "only 1", "--mpi=pmix"]),
        (BATCH | {"SLURM_STEP_ID": "7"}, ["srun started 4 tasks"]),
        (STEP | {"PMI_SIZE": "4"}, ["srun started 4 tasks"]),
        (STEP | {"SLURM_STEP_NUM_TASKS": "1", "PMI_SIZE": "3"}, ["mpiexec", "3 tasks", "built with"]),
    ],
)
def test_tasks_that_mpi_did_not_join_are_refused(shale, variables, words):
    shale.refuses("train", shale.root / "examples/generated.yaml", "--out", "run", env=variables, saying=words)
    assert not os.path.exists("run")


@pytest.mark.parametrize(
    ("variables", "ranks"),
    [
        (BATCH, 1),
        (STEP | {"SLURM_STEP_NUM_TASKS": "1"}, 1),
        (STEP | {"SLURM_STEP_ID": "4294967290"}, 1),
        (STEP | {"SLURM_PTY_PORT": "40000"}, 1),
        (STEP, 2),
    ],
    ids=["batch script", "srun -n1", "salloc", "srun --pty", "mpirun in a step"],
)
def test_other_launches_in_an_allocation_run(shale, variables, ranks):
    assert f"ranks    {ranks}," in shale("info", env=variables, ranks=ranks).stdout


def test_the_launcher_of_another_mpi_is_refused(shale):
    other = "mpiexec.mpich" if "Open MPI" in shale("info").stdout else "mpiexec.openmpi"
    if not shutil.which(other):
        pytest.skip(f"needs {other}")
    command = [LAUNCH, "2", PROGRAM, "info"]
    done = subprocess.run(command, env=os.environ | {"MPIRUN": other}, capture_output=True, text=True, timeout=120)
    assert done.returncode != 0 and "started 2 tasks" in done.stderr and "built with" in done.stderr


def save_factors(side):
    a = np.random.default_rng(1).integers(0, 3, (side, side)).astype(np.float32)
    np.save("a", a)
    return a @ a


def test_more_threads_than_the_blas_serves(shale):
    product = save_factors(2000)
    assert shale("matmul", "a.npy", "a.npy", "--threads", 256, "--out", "out.npy", "--device", "cpu").stderr == ""
    assert (np.load("out.npy") == product).all()


@unsanitized
@pytest.mark.parametrize("limit", [resource.RLIMIT_AS, resource.RLIMIT_DATA])
@pytest.mark.parametrize("command", ["--version", "matmul", "train"])
def test_a_limit_on_address_space_gives_a_result_or_a_message(shale, command, limit):
    product = save_factors(700)
    job = [shale.root / "examples/generated.yaml", "--set", "epochs=1", "--set", "data.size=500", "--force"]
    common = ["--threads", 2, "--device", "cpu"]
    arguments = {
        "--version": [],
        "matmul": ["a.npy", "a.npy", "--out", "out.npy", *common],
        "train": [*job, "--out", "run", *common],
    }[command]
    for kilobytes in [100000, 300000, 400000, 500000, 600000, 4000000]:
        done = shale(
            command,
            *arguments,
            status=None,
            env={"OMP_NUM_THREADS": "2"},
            preexec_fn=lambda size=1024 * kilobytes: resource.setrlimit(limit, (size, size)),
        )
        assert done.returncode == 0 or (done.returncode == 1 and done.stderr.strip()), (kilobytes, done)
        if done.returncode == 0 and command == "matmul":
            assert (np.load("out.npy") == product).all()
    assert done.returncode == 0
