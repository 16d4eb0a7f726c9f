"""PyTorch at its best: on whichever number of threads suits the work."""

import io
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch

from peers.race import CORES, Contestant


def on_threads(turn: Contestant, counts: Sequence[int] = (1, CORES)) -> dict[str, Contestant]:
    def with_count(count: int) -> Contestant:
        def contestant() -> float:
            torch.set_num_threads(count)
            return turn()

        return contestant

    return {f"PyTorch/{count}": with_count(count) for count in counts}


def network(widths: Sequence[int], activation: torch.nn.Module) -> torch.nn.Sequential:
    layers = [layer for pair in pairwise(widths) for layer in (torch.nn.Linear(*pair), activation)]
    return torch.nn.Sequential(*layers[:-1])


def train_epoch(
    model: torch.nn.Module, optimizer: torch.optim.Optimizer, x: torch.Tensor, y: torch.Tensor, batch: int
) -> None:
    for rows in torch.randperm(len(x)).split(batch):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x.index_select(0, rows)), y[rows]).backward()
        optimizer.step()


def onnx_session(model: torch.nn.Module, x: torch.Tensor) -> Any:
    """The model in ONNX Runtime, for inputs of this shape and on PyTorch's threads."""
    import onnxruntime

    file: Any = io.BytesIO()
    torch.onnx.export(model, (x,), file, input_names=["x"], output_names=["y"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    return onnxruntime.InferenceSession(file.getvalue(), options)
