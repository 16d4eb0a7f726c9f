"""What figures call things: in a reader's words, and not in those of Shale's flags."""

import re
from pathlib import Path

from .results import Result
from .study import JOB, MATRIX_WORK, OWN, Point, Study

TIMES = "\N{MULTIPLICATION SIGN}"
TITLES = {
    "apply": "entrywise expression",
    "redistribute": "redistribution",
    "matmul": "matrix product",
    "dense": "dense training",
    "mesh": "GCN on a mesh",
    "skewed": "GCN on a skewed graph",
    "conv": "3-D convolutions",
}
TRAINING_LAYOUTS = {
    "column": "data parallel",
    "element": "model parallel",
    "domain": "domain parallel",
    OWN: "as typed",
}
MATRIX_LAYOUTS = {"column": "by columns", "row": "by rows", "element": "2-D cyclic", "block": "2-D blocks"}


def title_of(study: Study, point: Point) -> str:
    """The work and its size. Dollar signs would start mathematics."""
    name = Path(study.job).name.replace("$", r"\$") if point.work == JOB else TITLES[point.work]
    if point.work in MATRIX_WORK:
        size = f"{point.size:,} {TIMES} {point.size:,}"
    elif point.work == "conv":
        size = f"{point.size}\N{SUPERSCRIPT THREE} cells"
    elif point.work in ("dense", JOB):
        size = f"batch {point.size:,}" if point.size else "its own batch"
    else:
        size = f"{point.size:,} nodes"
    return f"{name}\n{size}{' a core' * (point.mode == 'weak')}"


def layout_of(point: Point) -> str:
    if point.work in ("mesh", "skewed"):
        return "graph partitioned"
    return (TRAINING_LAYOUTS if point.trains else MATRIX_LAYOUTS).get(point.layout, point.layout)


def machine_of(results: list[Result]) -> str:
    report = max(results, key=lambda result: result.point.cores).typical
    nodes = int(report["machine"].get("nodes") or 1)
    processor = report["machine"].get("cpu", "an unknown processor") if report["device"] == "cpu" else "GPUs"
    mpi = re.split("[,\n]", report["mpi"])[0]
    dtypes = {result.point.dtype for result in results} - {OWN}
    facts = [f"{nodes} node{'s' * (nodes > 1)} of {processor} ({report['isa']})", mpi, *sorted(dtypes)]
    return ", ".join([*facts, f"Shale {report['shale_version']}"])
