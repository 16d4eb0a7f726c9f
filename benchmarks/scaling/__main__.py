"""Runs a scaling study, or what is left of one, and writes its tables and plots."""

import argparse
import importlib.util
import math
import os
import re
import shlex
import shutil
import signal
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from .launch import launch, local_cores, require_launcher
from .projection import project
from .results import collect
from .study import JOB, MODES, OWN, SIZES, WORK, Study, StudyError, load_study
from .tables import write_tables

FIXED = ("job", "sizes", "dtype", "calls")  # settings that a run's name does not show
EXAMPLE = "example: python3 -m benchmarks.scaling runs/study --ranks 1 2 4 8 --work matmul dense"


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"found '{text}'; expected a whole number from 1")
    return int(text)


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"found '{text}'; expected a number above 0")
    return float(text)


def layout(text: str) -> str:
    if not re.fullmatch(r"element|column|row|block|replicated|root|domain|own|cyclic:[1-9]\d*x[1-9]\d*", text):
        raise argparse.ArgumentTypeError(
            f"found '{text}'; expected element, column, row, block, cyclic:MBxNB, replicated, root, domain or own"
        )
    return text


def size(text: str) -> tuple[str, int]:
    name, _, number = text.partition("=")
    if name not in SIZES:
        raise argparse.ArgumentTypeError(f"found '{name}'; expected one of {', '.join(SIZES)}")
    return name, count(number)


def job_file(text: str) -> str:
    if not os.path.isfile(text):
        raise argparse.ArgumentTypeError(f"there is no file '{text}'")
    return os.path.abspath(text)


def words(text: str) -> str:
    shlex.split(text)
    return text


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python3 -m benchmarks.scaling", description=__doc__, epilog=EXAMPLE, argument_default=argparse.SUPPRESS
    )
    add, sizes = parser.add_argument, " ".join(f"{name}={value}" for name, value in SIZES.items())
    add("folder", type=Path, help="where the study lies; it keeps the flags, so the folder alone resumes it")
    add("--shale", metavar="PROGRAM", help="(default: build/shale)")
    add("--job", type=job_file, metavar="JOB.yaml", help="scale the training of your own job")
    add("--work", nargs="+", choices=(*WORK, JOB), metavar="KIND", help=f"(default: the job, or {' '.join(WORK)})")
    add("--modes", nargs="+", choices=MODES, help="(default: both)")
    add("--ranks", nargs="+", type=count, metavar="N", help="(default: 1 2)")
    add("--threads", nargs="+", type=count, metavar="N", help="threads a rank (default: 1)")
    add("--layouts", nargs="+", type=layout, metavar="L", help="(default: the job's own, or column element)")
    add("--sizes", nargs="+", type=size, metavar="NAME=N", help=f"(default: {sizes})")
    add("--dtype", choices=("float32", "float64"), help="(default: float32)")
    add("--repeats", type=count, metavar="N", help="launches of each point (default: 3)")
    add("--calls", type=count, metavar="N", help="timed calls or epochs in a launch (default: 5)")
    add("--launcher", choices=("mpirun", "srun", "slurm"), help="slurm writes batch scripts (default: mpirun)")
    add("--launcher-flags", type=words, metavar="TEXT", help="in place of those that bind ranks to cores")
    add("--sbatch-flags", type=words, metavar="TEXT", help="as in --sbatch-flags='--time=30 --exclusive'")
    add("--cores", type=count, metavar="N", help="in all (default: this host's under mpirun, enough under Slurm)")
    add("--timeout", type=count, metavar="SECONDS", help="for one launch (default: 600)")
    add("--latency", type=positive, metavar="SECONDS", help="of a message, for the model (default: 2e-6)")
    add("--bandwidth", type=positive, metavar="BYTES", help="a second and rank, for the model (default: 5e9)")
    add("--plots", nargs="*", choices=("pdf", "png", "svg"), help="formats, or nothing for no plots (default: pdf png)")
    return parser


def settle(folder: Path, flags: dict[str, Any], sizes: dict[str, int]) -> Study:
    """The folder's settings, amended by the flags."""
    before = load_study(folder)
    if "job" in flags and not before.job:
        flags = {"work": [JOB]} | ({} if "work" in flags else {"layouts": [OWN]}) | flags
    study = replace(before, sizes=before.sizes | sizes, **flags)
    for name in FIXED if any(folder.glob("runs/*.json")) or any(folder.glob("slurm/*.sbatch")) else ():
        if getattr(study, name) != getattr(before, name):
            raise StudyError(f"{folder} has runs with --{name} {getattr(before, name)}; use another folder")
    if JOB in study.work and not study.job:
        raise StudyError("the work 'job' needs --job JOB.yaml")
    if study.job and study.modes == ["weak"] and not study.sizes[JOB]:
        raise StudyError("weak scaling of a job needs its batch for one core, as in --sizes job=64")
    if not study.points():
        raise StudyError(f"none of the layouts {', '.join(study.layouts)} applies to {', '.join(study.work)}")
    if study.plots and not importlib.util.find_spec("matplotlib"):
        raise StudyError("plots need matplotlib; install it, or give --plots with no format")
    if study.launcher == "mpirun" and study.cores is None:
        study = replace(study, cores=local_cores())
    elif study.launcher != before.launcher and "cores" not in flags:
        study = replace(study, cores=None)
    if not all((folder / f"{run.stem}.json").exists() for run in study.runs()):
        program = shutil.which(study.shale)
        if not program:
            raise StudyError(f"there is no program '{study.shale}'; build it, or name it with --shale")
        study = replace(study, shale=os.path.abspath(program))
        require_launcher(study)
    return study


def conclude(study: Study, folder: Path) -> int:
    results, failures = collect(study, folder)
    projections = project(study, results)
    write_tables(study, folder, results, projections)
    if study.plots:
        from .plots import write_plots

        write_plots(study, folder, results, projections)
    for result in results:
        for departure in result.departures():
            print(f"scaling: warning: {result.point.name}: {departure}", file=sys.stderr)
    for failure in failures:
        print(f"scaling: {failure}", file=sys.stderr)
    done = sum(len(result.reports) == study.repeats for result in results)
    crowded = sum(result.oversubscribed for result in results)
    print(f"{done} of {len(study.points())} points are done ({crowded} oversubscribed); see {folder / 'results.csv'}")
    return 1 if failures else 0


def main() -> int:
    flags = vars(make_parser().parse_args())
    folder, sizes = flags.pop("folder").resolve(), dict(flags.pop("sizes", ()))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        study = settle(folder, flags, sizes)
        study.save(folder)
        launch(study, folder)
        return conclude(study, folder)
    except (StudyError, OSError) as error:
        print(f"scaling: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("scaling: stopped; the same command goes on from here", file=sys.stderr)
        return 75


if __name__ == "__main__":
    sys.exit(main())
