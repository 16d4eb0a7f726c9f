"""Full-graph GCN training beside PyTorch Geometric, with a CSR adjacency and cached normalisation: an epoch and the
peak memory on a skewed random graph of ogbn-arxiv's size, and 200 epochs on Cora, whose features are sparse."""

import json
import os
import subprocess
import sys
import warnings
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import torch
from torch_geometric.nn import GCNConv
from torch_geometric.utils import to_torch_csr_tensor, to_undirected

from peers import pytorch
from peers.race import CORES, Race, seconds_of

WIDTHS = (128, 256, 256, 40)
ARXIV_NODES, ARXIV_DEGREE = 169_343, 13.7
CORA_JOB = Path(__file__).parents[2] / "examples/cora/gcn.yaml"
CORA_FILES = {"edges": "edges.txt", "features": "features.mtx", "targets": "labels.txt", "split": "split.txt"}

warnings.filterwarnings("ignore", "Sparse")


def pyg_epoch(
    widths: Sequence[int], edges: Any, x: Any, y: Any, train: Any, *, drop_input: bool = False, decay: float = 0
) -> Callable[[], None]:
    adjacency = to_torch_csr_tensor(to_undirected(torch.as_tensor(edges)), size=len(x))
    x, y, train = map(torch.as_tensor, (x, y, train))
    layers = torch.nn.ModuleList(GCNConv(*pair, cached=True) for pair in pairwise(widths))
    optimizer = torch.optim.Adam(layers.parameters(), lr=0.01, weight_decay=decay, fused=True)

    sparse = x.to_sparse_csr() if drop_input else None

    def first_layer() -> Any:
        if sparse is None:
            return layers[0](x, adjacency)
        kept = torch.nn.functional.dropout(sparse.values())
        return layers[0](torch.sparse_csr_tensor(sparse.crow_indices(), sparse.col_indices(), kept, x.shape), adjacency)

    def epoch() -> None:
        optimizer.zero_grad()
        h = first_layer()
        for layer in layers[1:]:
            h = layer(torch.nn.functional.dropout(h.relu_()), adjacency)
        torch.nn.functional.cross_entropy(h[train], y[train]).backward()
        optimizer.step()

    epoch()
    return epoch


def write_skewed(folder: Path, nodes: int) -> dict[str, object]:
    random = np.random.default_rng(0)
    count = int(nodes * ARXIV_DEGREE / 2)
    hubs = random.permutation(nodes)[(nodes * random.random(count) ** 2.5).astype(int)]
    arrays = {
        "edges": np.stack([random.integers(0, nodes, count), hubs]),
        "features": random.standard_normal((nodes, WIDTHS[0]), np.float32),
        "targets": random.integers(0, WIDTHS[-1], nodes),
        "train": np.flatnonzero(random.random(nodes) < 0.54),
    }
    paths = {name: str(folder / f"{name}.npy") for name in arrays}
    for name, values in arrays.items():
        np.save(paths[name], values)
    return {"split": {"train": paths.pop("train")}, "undirected": True, **paths}


def pyg_skewed(folder: Path) -> Callable[[], None]:
    return pyg_epoch(WIDTHS, *(np.load(folder / f"{name}.npy") for name in ("edges", "features", "targets", "train")))


def pyg_peak_memory(race: Race) -> float:
    """In a process of its own, and without the allocator settings, which buy speed with memory."""
    plain = {key: value for key, value in os.environ.items() if key not in race.peer_settings}
    command = [sys.executable, "-B", "-m", "peers.graph", str(race.folder)]
    return float(subprocess.check_output(command, cwd=Path(__file__).parents[1], env=plain))


def race_skewed(race: Race, nodes: int) -> None:
    hidden = [({"type": "gcn", "units": units, "activation": "relu"}, {"type": "dropout"}) for units in WIDTHS[1:-1]]
    job = race.job(
        {
            "data": write_skewed(race.folder, nodes),
            "model": [*(layer for pair in hidden for layer in pair), {"type": "gcn", "units": WIDTHS[-1]}],
            "loss": "cross_entropy",
            "optimizer": {"type": "adam", "lr": 0.01},
        }
    )
    ours = race.bench("train", job, "--warmup", 1, "--repeats", 1)["peak_memory"]["max"]
    theirs = pyg_peak_memory(race)
    epoch = pyg_skewed(race.folder)
    race.against(
        f"GCN epoch, {nodes} nodes",
        lambda: race.bench("train", job, "--warmup", 1, "--repeats", 1)["pass_seconds"],
        pytorch.on_threads(lambda: seconds_of(epoch), [CORES]),
    )
    print(f"{'its peak memory':<52} {theirs / ours:6.2f}x  Shale {ours / 1e6:.0f} MB; PyTorch {theirs / 1e6:.0f} MB")


def race_cora(race: Race, folder: Path) -> None:
    paths = {key: folder.resolve() / name for key, name in CORA_FILES.items()}
    x = scipy.io.mmread(paths["features"]).toarray().astype(np.float32)
    epoch = pyg_epoch(
        (x.shape[1], 16, 7),
        np.loadtxt(paths["edges"], int).T,
        x / x.sum(1, keepdims=True),
        np.loadtxt(paths["targets"], int),
        np.flatnonzero(np.loadtxt(paths["split"], str) == "train"),
        drop_input=True,
        decay=5e-4,
    )
    overrides = [word for key, path in paths.items() for word in ("--set", f"data.{key}={json.dumps(str(path))}")]
    command = ["train", CORA_JOB, *overrides, "--out", race.folder / "cora", "--force", "--quiet"]
    race.against(
        "200 epochs on Cora: whole process, and peer's loop",
        lambda: seconds_of(lambda: race.program("shale", *command)),
        pytorch.on_threads(lambda: 200 * seconds_of(epoch, calls=200)),
    )


def run(race: Race) -> None:
    race_skewed(race, ARXIV_NODES)
    if race.cora:
        race_cora(race, race.cora)


if __name__ == "__main__":
    pyg_skewed(Path(sys.argv[1]))()
    print(1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]))
