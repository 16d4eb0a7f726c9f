"""The models of field_models in PyTorch and ONNX Runtime."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from peers import pytorch
from peers.field_models import WORKLOADS, Layer, Workload
from peers.race import Contestant, seconds_of
from peers.sequence_modules import MODULES

ACTIVATIONS = {None: nn.Identity(), "relu": nn.ReLU(inplace=True), "tanh": nn.Tanh()}
CLASSES = {
    "conv": "LazyConv",
    "conv_transpose": "LazyConvTranspose",
    "batch_norm": "LazyBatchNorm",
    "max_pool": "MaxPool",
}
KEYS = {"channels": "out_channels", "kernel": "kernel_size"}


def module_of(layer: Layer, axes: int) -> nn.Module:
    if layer["type"] == "concat":
        return nn.Identity()
    own = {KEYS.get(key, key): value for key, value in layer.items() if key not in ("type", "name", "activation")}
    return nn.Sequential(getattr(nn, f"{CLASSES[layer['type']]}{axes}d")(**own), ACTIVATIONS[layer.get("activation")])


class Network(nn.Module):
    def __init__(self, work: Workload) -> None:
        super().__init__()
        self.layers = work.layers
        self.parts = nn.ModuleList(module_of(layer, len(work.shape) - 2) for layer in work.layers)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        named: dict[str, torch.Tensor] = {}
        for layer, part in zip(self.layers, self.parts):
            x = torch.cat([named[name] for name in layer["inputs"]], 1) if "inputs" in layer else part(x)
            if "name" in layer:
                named[layer["name"]] = x
        return x


def prepare(name: str, way: str) -> Callable[[], object]:
    """The way is `train` or `predict`, either with `-last` for channels last; or `onnx`."""
    work = WORKLOADS[name]
    model, x = MODULES[name]() if name in MODULES else Network(work), torch.randn(work.shape)
    y = torch.randn(model(x).shape)
    form = {4: torch.channels_last, 5: torch.channels_last_3d}.get(x.dim()) if way.endswith("-last") else None
    like: dict[str, Any] = {"dtype": getattr(torch, work.dtype), "memory_format": form or torch.preserve_format}
    model, x, y = model.to(x.to(**like).dtype).train(way.startswith("train")), x.to(**like), y.to(**like)
    for weight in model.parameters():
        weight.data = weight.data.to(**like) if weight.dim() == x.dim() else weight.data
    if way == "onnx":
        session = pytorch.onnx_session(model, x)
        return lambda: session.run(None, {"x": x.numpy()})
    if way.startswith("predict"):
        return torch.inference_mode()(lambda: model(x))

    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()

    return step


def contestant(name: str, way: str) -> Contestant:
    work = prepare(name, way)
    return lambda: seconds_of(work, 3, 1 + int(0.02 / seconds_of(work, 2)))
