"""What a study consists of: its settings, its points, and the command that measures each."""

import json
import math
import random
import struct
from dataclasses import asdict, dataclass, field, replace
from itertools import product
from pathlib import Path

MATRIX_WORK = ("apply", "redistribute", "matmul")
GRAPH_WORK = ("mesh", "skewed")
WORK = (*MATRIX_WORK, "dense", *GRAPH_WORK, "conv")
JOB, OWN = "job", "own"  # the work that is the user's job, and a setting that is left to it
MODES = ("strong", "weak")

# For one core: a matrix's extent, a batch, a graph's nodes or a cube's side; and the widths of the hidden layers.
# The job's batch is 0 where the job has its own.
SIZES = {
    "apply": 4096,
    "redistribute": 4096,
    "matmul": 2048,
    "dense": 256,
    "mesh": 110592,
    "skewed": 100000,
    "conv": 48,
    JOB: 0,
    "dense_width": 512,
    "graph_width": 64,
    "conv_width": 16,
}
EXPRESSION = "tanh(a * b + c)"
TARGET_LAYOUT = "row"
TABLE_FEATURES, GRAPH_FEATURES, CLASSES, BATCHES = 784, 32, 10, 8
FIELD_CHANNELS, KERNEL = 3, 3
DEGREES = {"mesh": 6, "skewed": 14}


class StudyError(Exception):
    """Bad usage or input."""


@dataclass(frozen=True)
class Point:
    work: str  # or "idle", which measures the memory of a process that does nothing
    layout: str
    mode: str
    ranks: int
    threads: int
    size: int = 1
    width: int = 0
    dtype: str = "float32"

    @property
    def cores(self) -> int:
        return self.ranks * self.threads

    @property
    def extent(self) -> int:
        """The columns, batch or nodes of the whole problem, or its cells along the first axis."""
        return self.size * (self.cores if self.mode == "weak" else 1)

    @property
    def trains(self) -> bool:
        return self.work not in (*MATRIX_WORK, "idle")

    @property
    def widths(self) -> list[int]:
        if self.work == "conv":
            return [FIELD_CHANNELS, self.width, self.width, FIELD_CHANNELS]
        return [TABLE_FEATURES if self.work == "dense" else GRAPH_FEATURES, self.width, self.width, CLASSES]

    @property
    def grid(self) -> tuple[int, int, int]:
        return self.extent, self.size, self.size

    @property
    def split(self) -> tuple[int, int, int]:
        """The parts along each axis that give a box the least surface."""
        divisors = [parts for parts in range(1, self.ranks + 1) if self.ranks % parts == 0]
        splits = [(a, b, self.ranks // (a * b)) for a in divisors for b in divisors if self.ranks % (a * b) == 0]
        return min(reversed(splits), key=lambda split: sum(p / n for p, n in zip(split, self.grid) if p > 1))

    @property
    def field_file(self) -> str:
        return f"field-{self.extent}.npy"

    @property
    def shape(self) -> str:
        return f"{self.ranks}x{self.threads}"

    @property
    def name(self) -> str:
        return f"{self.work}-{self.layout.replace(':', '')}-{self.mode}-{self.shape}"

    @property
    def idle(self) -> "Point":
        return Point("idle", "column", "strong", self.ranks, self.threads)

    def field_job(self) -> dict[str, object]:
        """The network learns to give back its input."""
        conv = {"type": "conv", "kernel": KERNEL, "padding": "same", "padding_mode": "circular"}
        hidden = [conv | {"channels": channels, "activation": "tanh"} for channels in self.widths[1:-1]]
        return {
            "inputs": {"input": {"field": "channels_last"}},
            "data": {"train": {"features": self.field_file, "targets": self.field_file}},
            "model": [*hidden, conv | {"channels": FIELD_CHANNELS}],
            "loss": "mse",
            "optimizer": {"type": "adam", "lr": 0.003},
            "split": self.split,
        }

    def job(self) -> dict[str, object]:
        if self.work == "conv":
            return self.field_job()
        data: dict[str, object] = {"features": self.widths[0], "classes": CLASSES}
        dense = self.work == "dense"
        kind = "dense" if dense else "gcn"
        hidden = [{"type": kind, "units": units, "activation": "relu"} for units in self.widths[1:-1]]
        job = {"data": data, "model": [*hidden, {"type": kind, "units": CLASSES}], "loss": "cross_entropy"}
        if dense:
            data |= {"generate": "table", "size": BATCHES * self.extent}
            return job | {"batch": self.extent, "optimizer": {"type": "adam", "lr": 0.0002}}
        data |= {"generate": self.work, "size": self.extent, "degree": DEGREES[self.work]}
        return job | {"optimizer": {"type": "adam", "lr": 0.01}}

    def case(self, own_job: str) -> list[str]:
        """The arguments of `shale bench`, for a run in the study's folder."""
        if self.work == JOB:
            layout = [] if self.layout == OWN else ["--layout", self.layout]
            return ["train", own_job, *layout, *(["--set", f"batch={self.extent}"] if self.size else [])]
        extents = ["--rows", str(self.size), "--cols", str(self.extent)]
        if self.trains:
            return ["train", f"jobs/{self.name}.yaml", "--layout", self.layout]
        if self.work == "redistribute":
            return ["redistribute", "--from", self.layout, "--to", TARGET_LAYOUT, *extents]
        return [*(["matmul"] if self.work == "matmul" else ["apply", EXPRESSION]), "--layout", self.layout, *extents]


@dataclass(frozen=True)
class Run:
    """One launch of a point."""

    point: Point
    repeat: int

    @property
    def stem(self) -> str:
        return f"runs/{self.point.name}-{self.repeat}"


@dataclass
class Study:
    """The settings, which the study's folder keeps. Each is the flag of the same name."""

    shale: str = "build/shale"
    job: str = ""
    work: list[str] = field(default_factory=lambda: list(WORK))
    modes: list[str] = field(default_factory=lambda: list(MODES))
    ranks: list[int] = field(default_factory=lambda: [1, 2])
    threads: list[int] = field(default_factory=lambda: [1])
    layouts: list[str] = field(default_factory=lambda: ["column", "element"])
    sizes: dict[str, int] = field(default_factory=lambda: dict(SIZES))
    dtype: str = "float32"
    repeats: int = 3
    calls: int = 5
    launcher: str = "mpirun"
    launcher_flags: str | None = None
    sbatch_flags: str = ""
    cores: int | None = None
    timeout: int = 600
    latency: float = 2e-6
    bandwidth: float = 5e9
    plots: list[str] = field(default_factory=lambda: ["pdf", "png"])

    def layouts_for(self, work: str) -> list[str]:
        if work in GRAPH_WORK or work == "conv":
            return ["domain" if work == "conv" else "column"]
        if work in ("dense", JOB):
            known = ("column", "element", *(("domain", OWN) if work == JOB else ()))
            return [layout for layout in self.layouts if layout in known]
        unfit = ("domain", OWN, TARGET_LAYOUT if work == "redistribute" else None)
        return [layout for layout in self.layouts if layout not in unfit]

    def point(self, work: str, layout: str, mode: str, ranks: int, threads: int) -> Point:
        width = self.sizes.get("graph_width" if work in GRAPH_WORK else f"{work}_width", 0)
        return Point(work, layout, mode, ranks, threads, self.sizes[work], width, OWN if work == JOB else self.dtype)

    def points(self) -> list[Point]:
        """A job whose batch is its own cannot grow with the cores."""
        shapes = list(product(self.modes, sorted(self.ranks), sorted(self.threads)))
        cases = [(work, layout) for work in self.work for layout in self.layouts_for(work)]
        points = dict.fromkeys(self.point(work, layout, *shape) for work, layout in cases for shape in shapes)
        return [point for point in points if point.size or point.mode == "strong"]

    def runs_of(self, point: Point) -> list[Run]:
        return [Run(point, repeat) for repeat in range(1, 2 if point.work == "idle" else self.repeats + 1)]

    def runs(self) -> list[Run]:
        """Every point has its turn before any is repeated, so that a drift of the machine touches all alike."""
        points = [*dict.fromkeys(point.idle for point in self.points()), *self.points()]
        return sorted((run for point in points for run in self.runs_of(point)), key=lambda run: run.repeat)

    def command(self, point: Point) -> list[str]:
        timing = ["--warmup", "2", "--repeats", str(self.calls), "--json"]
        dtype = [] if point.dtype == OWN else ["--dtype", point.dtype]
        return [self.shale, "bench", *point.case(self.job), *dtype, "--threads", str(point.threads), *timing]

    def save(self, folder: Path) -> None:
        for name in ("jobs", "runs"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        write_whole(folder / "study.json", json.dumps(asdict(self), indent=2))
        for point in self.points():
            if point.trains and point.work != JOB:
                write_whole(folder / f"jobs/{point.name}.yaml", json.dumps(point.job()))
            if point.work == "conv" and not (folder / "jobs" / point.field_file).exists():
                write_field(folder / "jobs" / point.field_file, point.grid)


def write_field(path: Path, grid: tuple[int, int, int]) -> None:
    """One sample of noise from -1 to 1, as .npy. A few planes repeat along the first axis."""
    generator, entries = random.Random(0), math.prod(grid[1:]) * FIELD_CHANNELS
    planes = [struct.pack(f"<{entries}f", *(generator.uniform(-1, 1) for _ in range(entries))) for _ in range(7)]
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {(1, *grid, FIELD_CHANNELS)}}}".ljust(117) + "\n"
    with path.with_suffix(".draft").open("wb") as file:
        file.write(b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header.encode())
        file.writelines(planes[plane % len(planes)] for plane in range(grid[0]))
    path.with_suffix(".draft").replace(path)


def write_whole(path: Path, text: str) -> None:
    """A reader, such as a queued job, never sees half of the file."""
    draft = path.with_suffix(".draft")
    draft.write_text(text + "\n")
    draft.replace(path)


def load_study(folder: Path) -> Study:
    path = folder / "study.json"
    try:
        study = Study(**json.loads(path.read_text())) if path.exists() else Study()
        return replace(study, sizes=SIZES | study.sizes)
    except (TypeError, ValueError) as error:
        raise StudyError(f"{path}: expected a study's settings: {error}") from error
