"""Runs what a study still lacks, or writes Slurm scripts that will.

A run leaves NAME.json once it has succeeded, NAME.machine, and its errors in NAME.log.
"""

import os
import shlex
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from .study import Point, Run, Study, StudyError, write_whole

DESCRIBE_MACHINE = (
    """echo "host=$(uname -n)"; echo "system=$(uname -srm)"; echo "nodes=${SLURM_JOB_NUM_NODES:-}"; """
    """sed -n '/^model name/{s/.*: /cpu=/p;q}' /proc/cpuinfo; date -u +date=%FT%TZ"""
)


def local_cores() -> int:
    """The cores that this process may use. Hardware threads of one core count once."""
    topologies = [Path(f"/sys/devices/system/cpu/cpu{cpu}/topology") for cpu in os.sched_getaffinity(0)]
    siblings = [topology / "thread_siblings_list" for topology in topologies]
    return len({path.read_text() if path.exists() else path for path in siblings})


def oversubscribed(study: Study, point: Point) -> bool:
    return study.cores is not None and point.cores > study.cores


@cache
def is_open_mpi(program: str) -> bool:
    return "open-mpi" in subprocess.run([program, "--version"], capture_output=True, text=True).stdout


@cache
def slurm_mpi_flags(shale: str) -> list[str]:
    """Many sites' default is no plugin, which starts each task as a world of its own."""
    if "SLURM_MPI_TYPE" in os.environ or not shutil.which("srun"):
        return []
    offered = subprocess.run(["srun", "--mpi=list"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
    setup = subprocess.run([shale, "info"], capture_output=True, text=True).stdout
    plugin = "pmix" if "Open MPI" in setup else "pmi2"
    return [f"--mpi={plugin}"] if plugin in offered.split() else []


def launcher(study: Study, point: Point) -> list[str]:
    crowded, threads = oversubscribed(study, point), point.threads
    if study.launcher != "mpirun":
        start = ["srun", f"--ntasks={point.ranks}", f"--cpus-per-task={threads}"]
        placing = " ".join(["--overcommit" if crowded else "--cpu-bind=cores", *slurm_mpi_flags(study.shale)])
    else:
        start = [os.environ.get("MPIRUN", "mpirun"), "-np", str(point.ranks)]
        if not is_open_mpi(start[0]):
            placing = "" if crowded else f"-bind-to core:{threads}"
        else:
            placing = "--oversubscribe --bind-to none" if crowded else f"--map-by slot:PE={threads} --bind-to core"
    return start + shlex.split(placing if study.launcher_flags is None else study.launcher_flags)


def wait_for(process: subprocess.Popen[bytes], timeout: int) -> str:
    """Returns what went wrong, if anything did. Even when this is interrupted, no rank stays behind."""
    try:
        return f"exit status {process.returncode}" if process.wait(timeout) else ""
    except subprocess.TimeoutExpired:
        return f"no result after {timeout} s"
    finally:
        process.terminate()  # a launcher passes this on to its ranks
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()


def run_now(study: Study, folder: Path, runs: list[Run]) -> None:
    machine = subprocess.run(["sh", "-c", DESCRIBE_MACHINE], capture_output=True, text=True).stdout
    for number, run in enumerate(runs, 1):
        print(f"[{number}/{len(runs)}] {run.stem}", file=sys.stderr, flush=True)
        stem, command = folder / run.stem, launcher(study, run.point) + study.command(run.point)
        stem.with_suffix(".machine").write_text(machine)
        with stem.with_suffix(".part").open("w") as output, stem.with_suffix(".log").open("w") as log:
            process = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=log)
            failure = wait_for(process, study.timeout)
        if failure:
            stem.with_suffix(".failed").write_text(failure + "\n")
        else:
            stem.with_suffix(".part").replace(stem.with_suffix(".json"))


def batch_script(study: Study, folder: Path, runs: list[Run]) -> str:
    """The runs share one allocation. Those that are done are skipped, so a script can be submitted again."""
    point = runs[0].point
    flags = [f"--job-name=shale-{point.shape}", f"--ntasks={point.ranks}", f"--cpus-per-task={point.threads}"]
    return "\n".join(
        [
            "#!/bin/sh",
            *(f"#SBATCH {flag}" for flag in flags),
            f"cd {shlex.quote(str(folder))} || exit",
            "run() {",
            "  stem=$1 && shift",
            '  [ -e "$stem.json" ] && return',
            f'  {{ {DESCRIBE_MACHINE}; }} >"$stem.machine"',
            f'  if timeout {study.timeout} "$@" </dev/null >"$stem.part" 2>"$stem.log"',
            '  then mv "$stem.part" "$stem.json"',
            '  else echo "exit status $?" >"$stem.failed"',
            "  fi",
            "}",
            *(shlex.join(["run", run.stem, *launcher(study, run.point), *study.command(run.point)]) for run in runs),
        ]
    )


def write_scripts(study: Study, folder: Path, runs: list[Run]) -> None:
    scripts = folder / "slurm"
    scripts.mkdir(exist_ok=True)
    submissions = ["#!/bin/sh", f"set -e && cd {shlex.quote(str(scripts))}"]
    for shape in dict.fromkeys(run.point.shape for run in runs):
        own = [run for run in runs if run.point.shape == shape]
        write_whole(scripts / f"{shape}.sbatch", batch_script(study, folder, own))
        submissions.append(shlex.join(["sbatch", *shlex.split(study.sbatch_flags), f"{shape}.sbatch"]))
    write_whole(scripts / "submit.sh", "\n".join(submissions))
    if runs:
        print(f"To queue {len(runs)} runs: sh {shlex.quote(str(scripts / 'submit.sh'))}")
        print("To collect their results, repeat this command.")


def require_launcher(study: Study) -> None:
    program = {"mpirun": os.environ.get("MPIRUN", "mpirun"), "srun": "srun"}.get(study.launcher)
    if program and not shutil.which(program):
        raise StudyError(f"there is no '{program}' on the PATH; choose another with --launcher or MPIRUN")


def launch(study: Study, folder: Path) -> None:
    missing = [run for run in study.runs() if not (folder / f"{run.stem}.json").exists()]
    (write_scripts if study.launcher == "slurm" else run_now)(study, folder, missing)
