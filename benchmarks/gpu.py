#!/usr/bin/env python3
"""Times Shale beside eager PyTorch on one GPU, in true float32, and prints a table.

Each figure is the median of several calls, each of which waits for the GPU. The training data are random, and lie
on the GPU for both. The exit status is 1 if a goal is missed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

WARMUP, REPEATS = 2, 7

# Each expression, with the matrices that it reads and writes.
EXPRESSIONS = {"relu(a)": 2, "exp(a)": 2, "gelu(a)": 2, "a + b": 3, "tanh(a) * b + 1": 3}


class Row(NamedTuple):
    name: str
    peer: str
    seconds: float
    peer_seconds: float
    goal: float  # 0 for none


class Gcn(nn.Module):
    """With a normalised adjacency matrix that is made once."""

    def __init__(self, widths: list[int], edges: torch.Tensor, nodes: int) -> None:
        super().__init__()
        ends = torch.cat([edges, torch.arange(nodes, device=edges.device).expand(2, -1)], 1)
        scales = torch.bincount(ends[1]).rsqrt()
        self.adjacency = torch.sparse_coo_tensor(ends.flip(0), scales[ends].prod(0)).to_sparse_csr()
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for layer in self.layers:
            x = self.adjacency @ layer(x if layer is self.layers[0] else x.relu())
        return x


class Attention(nn.MultiheadAttention):
    def __call__(self, x: torch.Tensor) -> Any:
        return self.forward(x, x, x, need_weights=False)[0]


class Bench(NamedTuple):
    program: str
    libraries: str
    rehearsal: bool

    @property
    def peer_device(self) -> str:
        return "cpu" if self.rehearsal else "cuda"

    def shale(self, *arguments: object) -> dict[str, float]:
        counts = ["--warmup", WARMUP, "--repeats", REPEATS]
        command = [self.program, "bench", *arguments, *counts, "--device", "cuda", "--json"]
        settings = os.environ | ({"LD_LIBRARY_PATH": self.libraries} if self.libraries else {})
        output = subprocess.run(list(map(str, command)), env=settings, check=True, stdout=subprocess.PIPE).stdout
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

    def step(self, name: str, job: dict[str, Any], arrays: dict[str, Any], model: nn.Module) -> Row:
        """One step on all the features, to fit them with mse. `arrays` are the files that the job names."""
        x = torch.as_tensor(arrays["x.npy"], device=self.peer_device)
        optimizer = torch.optim.Adam(model.to(self.peer_device).parameters(), fused=True)

        def step() -> None:
            optimizer.zero_grad()
            nn.functional.mse_loss(model(x), x).backward()
            optimizer.step()

        with tempfile.TemporaryDirectory() as folder:
            for file, values in arrays.items():
                np.save(Path(folder, file), values)
            path = Path(folder, "job.yaml")
            path.write_text(json.dumps(job | {"loss": "mse", "optimizer": "adam"}))
            return Row(name, "PyTorch", self.shale("train", path)["seconds"], self.peer(step), 0)

    def field(self, name: str, order: str, shape: tuple[int, ...], layers: list[Any], model: nn.Module) -> Row:
        data = {"train": {"features": "x.npy", "targets": "x.npy"}}
        job = {"inputs": {"input": {"field": order}}, "data": data, "model": layers, "batch": shape[0]}
        return self.step(f"{name}, {' x '.join(map(str, shape))}", job, {"x.npy": torch.randn(shape).numpy()}, model)

    def convolution(self, side: int, width: int) -> Row:
        layers = [{"type": "conv", "channels": width, "kernel": 3, "padding": 1, "activation": "relu"}] * 4
        parts = [part for _ in layers for part in (nn.Conv2d(width, width, 3, padding=1), nn.ReLU())]
        return self.field("4 convolutions", "channels_first", (8, width, side, side), layers, nn.Sequential(*parts))

    def attention(self, cells: int, width: int) -> Row:
        model = Attention(width, 4, batch_first=True)
        return self.field("attention", "channels_last", (8, cells, width), [{"type": "attention", "heads": 4}], model)

    def graph(self, nodes: int, width: int) -> Row:
        """Its targets are skewed, so that it has hubs."""
        edges = torch.stack([torch.randint(nodes, (14 * nodes,)), (nodes * torch.rand(14 * nodes) ** 2.5).long()])
        arrays = {"x.npy": torch.randn(nodes, width).numpy(), "edges.npy": edges.numpy(), "all.npy": np.arange(nodes)}
        data = {"edges": "edges.npy", "features": "x.npy", "targets": "x.npy", "split": {"train": "all.npy"}}
        layers = [{"type": "gcn", "units": width, "activation": "relu"}] * 2 + [{"type": "gcn", "units": width}]
        model = Gcn([width] * 4, edges.to(self.peer_device), nodes)
        return self.step(f"GCN, {nodes} nodes", {"data": data, "model": layers}, arrays, model)

    def rows(self) -> Iterator[Row]:
        side, samples, wide = (64, 300, 32) if self.rehearsal else (16384, 60000, 4096)
        yield from self.entrywise(side)
        yield self.training([784, 256, 128, 10], samples, 128, 3)
        yield self.training([wide, wide, wide, wide, 10], 8 * wide, wide, 1)
        side, nodes, width = (8, 50, 8) if self.rehearsal else (128, 170000, 128)
        yield self.convolution(side, width // 2)
        yield self.attention(8 * side, width)
        yield self.graph(nodes, width)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the shale program")
    parser.add_argument("--libraries", default="", help="its LD_LIBRARY_PATH, which PyTorch does not get")
    parser.add_argument("--rehearsal", action="store_true", help="tiny sizes and no figures, for the emulator")
    arguments = parser.parse_args()
    torch.set_float32_matmul_precision("highest")
    warnings.filterwarnings("ignore", "Sparse")
    torch.backends.cudnn.allow_tf32 = False
    if not arguments.rehearsal:
        print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {time.strftime('%Y-%m-%d')}")
    missed = False
    for row in Bench(arguments.program, arguments.libraries, arguments.rehearsal).rows():
        if arguments.rehearsal:
            print(f"{row.name:48} ran", flush=True)
            continue
        speed = row.peer_seconds / row.seconds
        missed |= speed < row.goal
        times = f"{row.seconds * 1e3:9.3f} ms   {row.peer:12}{row.peer_seconds * 1e3:9.3f} ms"
        goal = f" (goal {row.goal:g}x{', MISSED' * (speed < row.goal)})" if row.goal else ""
        print(f"{row.name:48}{times}{speed:7.2f}x{goal}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
