"""What a study consists of: its settings, its points, and the command that measures each."""

import json
from dataclasses import asdict, dataclass, field
from itertools import product
from pathlib import Path

MATRIX_WORK = ("apply", "redistribute", "matmul")
GRAPH_WORK = ("mesh", "skewed")
WORK = (*MATRIX_WORK, "dense", *GRAPH_WORK)
MODES = ("strong", "weak")

# For one core: a matrix's extent, a batch, or a graph's nodes; and the widths of the hidden layers.
SIZES = {
    "apply": 4096,
    "redistribute": 4096,
    "matmul": 2048,
    "dense": 256,
    "mesh": 110592,
    "skewed": 100000,
    "dense_width": 512,
    "graph_width": 64,
}
EXPRESSION = "tanh(a * b + c)"
TARGET_LAYOUT = "row"
TABLE_FEATURES, GRAPH_FEATURES, CLASSES, BATCHES = 784, 32, 10, 8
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
        """The columns, batch or nodes of the whole problem."""
        return self.size * (self.cores if self.mode == "weak" else 1)

    @property
    def trains(self) -> bool:
        return self.work == "dense" or self.work in GRAPH_WORK

    @property
    def widths(self) -> list[int]:
        return [TABLE_FEATURES if self.work == "dense" else GRAPH_FEATURES, self.width, self.width, CLASSES]

    @property
    def shape(self) -> str:
        return f"{self.ranks}x{self.threads}"

    @property
    def name(self) -> str:
        return f"{self.work}-{self.layout.replace(':', '')}-{self.mode}-{self.shape}"

    @property
    def idle(self) -> "Point":
        return Point("idle", "column", "strong", self.ranks, self.threads)

    def job(self) -> dict[str, object]:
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

    def case(self) -> list[str]:
        """The arguments of `shale bench`, for a run in the study's folder."""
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
        if work in GRAPH_WORK:
            return ["column"]
        if work == "dense":
            return [layout for layout in self.layouts if layout in ("column", "element")]
        return [layout for layout in self.layouts if work != "redistribute" or layout != TARGET_LAYOUT]

    def point(self, work: str, layout: str, mode: str, ranks: int, threads: int) -> Point:
        width = 0 if work in MATRIX_WORK else self.sizes["dense_width" if work == "dense" else "graph_width"]
        return Point(work, layout, mode, ranks, threads, self.sizes[work], width, self.dtype)

    def points(self) -> list[Point]:
        shapes = list(product(self.modes, sorted(self.ranks), sorted(self.threads)))
        cases = [(work, layout) for work in self.work for layout in self.layouts_for(work)]
        return list(dict.fromkeys(self.point(work, layout, *shape) for work, layout in cases for shape in shapes))

    def runs_of(self, point: Point) -> list[Run]:
        return [Run(point, repeat) for repeat in range(1, 2 if point.work == "idle" else self.repeats + 1)]

    def runs(self) -> list[Run]:
        """Every point has its turn before any is repeated, so that a drift of the machine touches all alike."""
        points = [*dict.fromkeys(point.idle for point in self.points()), *self.points()]
        return sorted((run for point in points for run in self.runs_of(point)), key=lambda run: run.repeat)

    def command(self, point: Point) -> list[str]:
        timing = ["--warmup", "2", "--repeats", str(self.calls), "--json"]
        return [self.shale, "bench", *point.case(), "--dtype", point.dtype, "--threads", str(point.threads), *timing]

    def save(self, folder: Path) -> None:
        for name in ("jobs", "runs"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        write_whole(folder / "study.json", json.dumps(asdict(self), indent=2))
        for point in self.points():
            if point.trains:
                write_whole(folder / f"jobs/{point.name}.yaml", json.dumps(point.job()))


def write_whole(path: Path, text: str) -> None:
    """A reader, such as a queued job, never sees half of the file."""
    draft = path.with_suffix(".draft")
    draft.write_text(text + "\n")
    draft.replace(path)


def load_study(folder: Path) -> Study:
    path = folder / "study.json"
    try:
        return Study(**json.loads(path.read_text())) if path.exists() else Study()
    except (TypeError, ValueError) as error:
        raise StudyError(f"{path}: expected a study's settings: {error}") from error
