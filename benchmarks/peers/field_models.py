"""Models on grids and sequences, as the layers of a job. All train with mse and Adam."""

from dataclasses import dataclass
from math import prod
from typing import Any

Layer = dict[str, Any]


@dataclass
class Workload:
    layers: list[Layer]
    shape: tuple[int, ...]  # of a batch
    dtype: str = "float32"
    order: str | None = "channels_first"  # None for plain samples

    def output_shape(self) -> tuple[int, ...]:
        width = next(
            layer.get("channels") or layer["units"] for layer in self.layers[::-1] if layer["type"] in ("conv", "dense")
        )
        if {"type": "flatten"} in self.layers:
            return self.shape[0], width
        if self.order != "channels_first":
            return *self.shape[:-1], width
        stride = prod(layer.get("stride", 1) for layer in self.layers if layer["type"] == "conv")
        return self.shape[0], width, *(size // stride for size in self.shape[2:])


def conv(channels: int, kernel: int = 3, **keys: object) -> Layer:
    return {"type": "conv", "channels": channels, "kernel": kernel, "padding": kernel // 2, **keys}


def unet(widths: list[int], outputs: int) -> list[Layer]:
    """As in PDEBench: two normalised convolutions at each level, on the way down and on the way up."""

    def level(width: int, name: str) -> list[Layer]:
        norm = {"type": "batch_norm", "activation": "tanh"}
        return [conv(width, bias=False), norm, conv(width, bias=False), norm | {"name": name}]

    layers = level(widths[0], f"down{widths[0]}")
    for width in widths[1:]:
        layers += [{"type": "max_pool", "kernel": 2}, *level(width, f"down{width}")]
    for width in widths[-2::-1]:
        layers.append({"type": "conv_transpose", "channels": width, "kernel": 2, "stride": 2, "name": f"up{width}"})
        layers += [{"type": "concat", "inputs": [f"up{width}", f"down{width}"]}, *level(width, f"merged{width}")]
    return [*layers, conv(outputs, 1)]


def closure() -> list[Layer]:
    """A periodic ocean closure, as in the pyqg benchmarks."""
    layers: list[Layer] = []
    for width, kernel in [(128, 5), (64, 5), *[(32, 3)] * 5]:
        layers += [conv(width, kernel, padding_mode="circular", activation="relu"), {"type": "batch_norm"}]
    return [*layers, conv(2, padding_mode="circular")]


THIN = [conv(16, padding_mode="circular", activation="tanh")] * 2 + [conv(3, padding_mode="circular")]
SEPARABLE = [conv(64, groups=64, activation="relu"), conv(64, 1, activation="relu")]
CONVOLUTIONAL = {
    "unet": Workload(unet([32, 64, 128, 256, 512], 2), (4, 2, 128, 128)),
    "closure": Workload(closure(), (8, 2, 64, 64)),
    "thin-3d": Workload(THIN, (1, 3, 48, 48, 48)),
    "thin-3d-float64": Workload(THIN, (1, 3, 48, 48, 48), "float64"),
    "depthwise": Workload([conv(64, 1), *SEPARABLE * 3, conv(4, 1)], (8, 4, 64, 64)),
    "strided": Workload([conv(width, stride=2, activation="relu") for width in (32, 64, 128, 128)], (16, 3, 128, 128)),
    "columns": Workload([*[conv(48, 5, activation="relu")] * 4, conv(6, 1)], (256, 9, 60)),
}


def dense(units: int, **keys: object) -> Layer:
    return {"type": "dense", "units": units, **keys}


ENCODER: list[Layer] = [
    {"type": "layer_norm"},
    {"type": "attention", "heads": 4, "name": "mixed"},
    {"type": "add", "inputs": ["input", "mixed"], "name": "x"},
    {"type": "layer_norm"},
    dense(512, activation="gelu"),
    dense(128, name="y"),
    {"type": "add", "inputs": ["x", "y"]},
]
FOURIER: list[Layer] = [
    {"type": "spectral", "channels": 20, "modes": 12, "name": "waves"},
    dense(20, inputs=["input"], name="local"),
    {"type": "expr", "expr": "gelu(a + b)", "inputs": ["waves", "local"]},
]
POISSON: list[Layer] = [
    *[dense(32, activation="tanh")] * 3,
    dense(1, name="u"),
    {"type": "derivative", "inputs": ["u", "input"], "feature": 0, "order": 2, "name": "u_xx"},
    {"type": "derivative", "inputs": ["u", "input"], "feature": 1, "order": 2, "name": "u_yy"},
    {"type": "add", "inputs": ["u", "u_xx", "u_yy"]},
]
SEQUENCES = {
    "bilstm": Workload(
        [{"type": "lstm", "units": 96, "bidirectional": True}, dense(1)], (128, 47, 9), order="channels_last"
    ),
    "encoder": Workload(
        [dense(128), {"type": "block", "times": 4, "layers": ENCODER}, dense(8)], (16, 128, 16), order="channels_last"
    ),
    "fno": Workload(
        [dense(20), {"type": "block", "times": 4, "layers": FOURIER}, dense(128, activation="gelu"), dense(1)],
        (5, 3, 128, 128),
    ),
    "poisson": Workload(POISSON, (128, 2), order=None),
    "poisson-4096": Workload(POISSON, (4096, 2), order=None),
}
WORKLOADS = CONVOLUTIONAL | SEQUENCES
