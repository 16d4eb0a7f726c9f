"""Writes a PyTorch Geometric node-classification data set as the files of a Shale graph job.

    python examples/cora/convert.py [--name Cora] [--out examples/cora/data]

For any other data set, call `write(dataset[0], folder)`.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np


def write(graph: Any, folder: Path) -> None:
    """`graph` has PyG's x, y, edge_index and three masks. The features are written sparse."""
    folder.mkdir(parents=True, exist_ok=True)
    np.savetxt(folder / "edges.txt", np.asarray(graph.edge_index).T, fmt="%d")
    np.savetxt(folder / "labels.txt", np.asarray(graph.y), fmt="%d")
    masks = [np.asarray(mask) for mask in (graph.train_mask, graph.val_mask, graph.test_mask)]
    np.savetxt(folder / "split.txt", np.select(masks, ["train", "valid", "test"], "none"), fmt="%s")
    features = np.asarray(graph.x)
    rows, columns = features.nonzero()
    header = f"%%MatrixMarket matrix coordinate real general\n{features.shape[0]} {features.shape[1]} {len(rows)}"
    entries = np.column_stack([rows + 1, columns + 1, features[rows, columns]])
    np.savetxt(folder / "features.mtx", entries, fmt="%d %d %.9g", header=header, comments="")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--name", default="Cora", choices=["Cora", "CiteSeer", "PubMed"])
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "data")
    arguments = parser.parse_args()
    from torch_geometric.datasets import Planetoid

    write(Planetoid(str(arguments.out / "download"), arguments.name)[0], arguments.out)


if __name__ == "__main__":
    main()
