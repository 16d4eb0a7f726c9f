#!/usr/bin/env python3
"""Times Shale beside eager PyTorch on one GPU, in true float32, and prints a table.

Each figure is the median of several calls, each of which waits for the GPU. The training data are random, in the
shape of Fashion-MNIST, and lie on the GPU for both. The exit status is 1 if a goal is missed.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import torch

WARMUP, REPEATS = 2, 7

# Each expression, with the matrices that it reads and writes.
EXPRESSIONS = {"relu(a)": 2, "exp(a)": 2, "gelu(a)": 2, "a + b": 3, "tanh(a) * b + 1": 3}


class Row(NamedTuple):
    name: str
    peer: str
    seconds: float
    peer_seconds: float
    goal: float


class Bench(NamedTuple):
    program: str
    rehearsal: bool

    @property
    def peer_device(self) -> str:
        return "cpu" if self.rehearsal else "cuda"

    def shale(self, *arguments: object) -> dict[str, float]:
        counts = ["--warmup", WARMUP, "--repeats", REPEATS]
        command = [self.program, "bench", *arguments, *counts, "--device", "cuda", "--json"]
        output = subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE).stdout
        report: dict[str, float] = json.loads(output)
        return report

    def peer(self, call: Callable[[], object]) -> float:
        times = []
        for _ in range(WARMUP + REPEATS):
            start = time.perf_counter()
            call()
            if not self.rehearsal:
                torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
        return statistics.median(times[WARMUP:])

    def entrywise(self, side: int) -> Iterator[Row]:
        source = torch.rand(side, side, device=self.peer_device)
        target = torch.empty_like(source)
        copy = self.peer(lambda: target.copy_(source))
        for expression, matrices in EXPRESSIONS.items():
            seconds = self.shale("apply", expression, "--rows", side, "--cols", side)["seconds"]
            yield Row(f"{expression}, {side} x {side}", "device copy", seconds, copy * matrices / 2, 0.9)

    def peer_epoch(self, widths: list[int], samples: int, batch: int) -> float:
        layers = [part for a, b in pairwise(widths) for part in (torch.nn.Linear(a, b), torch.nn.ReLU())]
        model = torch.nn.Sequential(*layers[:-1]).to(self.peer_device)
        optimizer = torch.optim.Adam(model.parameters(), fused=True)
        features = torch.rand(samples, widths[0], device=self.peer_device)
        labels = torch.randint(widths[-1], (samples,), device=self.peer_device)

        def epoch() -> None:
            for chosen in torch.randperm(samples, device=self.peer_device).split(batch):
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(features[chosen]), labels[chosen]).backward()
                optimizer.step()

        return self.peer(epoch)

    def training(self, widths: list[int], samples: int, batch: int, goal: float) -> Row:
        hidden = [{"type": "dense", "units": units, "activation": "relu"} for units in widths[1:-1]]
        job = {
            "data": {"generate": "table", "size": samples, "features": widths[0], "classes": widths[-1]},
            "model": [*hidden, {"type": "dense", "units": widths[-1]}],
            "loss": "cross_entropy",
            "optimizer": {"type": "adam"},
            "batch": batch,
            "epochs": 1,
        }
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "job.yaml"
            path.write_text(json.dumps(job))
            report = self.shale("train", path)
        name = f"epoch of {'-'.join(map(str, widths))}, batch {batch}"
        return Row(
            name, "PyTorch", report["pass_seconds"], self.peer_epoch(widths, int(report["samples"]), batch), goal
        )

    def rows(self) -> Iterator[Row]:
        side, samples, wide = (64, 300, 32) if self.rehearsal else (16384, 60000, 4096)
        yield from self.entrywise(side)
        yield self.training([784, 256, 128, 10], samples, 128, 3)
        yield self.training([wide, wide, wide, wide, 10], 8 * wide, wide, 1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the shale program")
    parser.add_argument("--rehearsal", action="store_true", help="tiny sizes and no figures, for the emulator")
    arguments = parser.parse_args()
    torch.set_float32_matmul_precision("highest")
    if not arguments.rehearsal:
        print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {time.strftime('%Y-%m-%d')}")
    missed = False
    for row in Bench(arguments.program, arguments.rehearsal).rows():
        if arguments.rehearsal:
            print(f"{row.name:48} ran", flush=True)
            continue
        speed = row.peer_seconds / row.seconds
        missed |= speed < row.goal
        times = f"{row.seconds * 1e3:9.3f} ms   {row.peer:12}{row.peer_seconds * 1e3:9.3f} ms"
        print(f"{row.name:48}{times}{speed:7.2f}x (goal {row.goal:g}x{', MISSED' * (speed < row.goal)})", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
