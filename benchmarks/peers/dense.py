"""An epoch of a dense network on Fashion-MNIST, beside PyTorch with fused Adam and JAX with a jitted scan."""

import gzip
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch

from peers import pytorch
from peers.race import Contestant, Race, seconds_of

FOLDER = Path("/usr/share/datasets/fashion-mnist")
IMAGES, LABELS = FOLDER / "train-images-idx3-ubyte.gz", FOLDER / "train-labels-idx1-ubyte.gz"


@cache
def samples() -> tuple[Any, Any]:
    images = np.frombuffer(gzip.decompress(IMAGES.read_bytes()), np.uint8, offset=16).reshape(-1, 784)
    return images / np.float32(255), np.frombuffer(gzip.decompress(LABELS.read_bytes()), np.uint8, offset=8).astype(int)


def pytorch_epoch(widths: Sequence[int], batch: int, dtype: str, zeros: bool) -> Contestant:
    x, y = torch.tensor(samples()[0].astype(dtype)), torch.tensor(samples()[1])
    x -= 0 if zeros else 0.5
    model = pytorch.network(widths, torch.nn.ReLU(inplace=True) if zeros else torch.nn.Tanh()).to(x.dtype)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    pytorch.train_epoch(model, optimizer, x[:4096], y[:4096], batch)
    return lambda: seconds_of(lambda: pytorch.train_epoch(model, optimizer, x, y, batch))


@dataclass
class Network:
    widths: tuple[int, ...]
    batch: int
    dtype: str = "float32"
    zeros: bool = True  # without them: centred inputs, and tanh in place of relu

    def __str__(self) -> str:
        return f"{'-'.join(map(str, self.widths))}, batch {self.batch}, {self.dtype}" + ", no zeros" * (not self.zeros)

    def gigaflop(self) -> float:
        """Three products a layer, but the first needs no gradient of its input."""
        sizes = [a * b for a, b in pairwise(self.widths)]
        return 2e-9 * len(samples()[0]) * (3 * sum(sizes) - sizes[0])

    def shale(self, race: Race, *flags: object, ranks: int = 1, env: Mapping[str, str] | None = None) -> Contestant:
        activation, scaling = ("relu", "max") if self.zeros else ("tanh", {"mean": 127.5, "std": 255})
        hidden = [{"type": "dense", "units": units, "activation": activation} for units in self.widths[1:-1]]
        job = race.job(
            {
                "dtype": self.dtype,
                "data": {"train": {"features": str(IMAGES), "targets": str(LABELS)}, "normalize": scaling},
                "model": [*hidden, {"type": "dense", "units": self.widths[-1]}],
                "loss": "cross_entropy",
                "optimizer": "adam",
                "batch": self.batch,
            }
        )
        return lambda: race.bench("train", job, "--warmup", 1, "--repeats", 1, *flags, ranks=ranks, env=env)[
            "pass_seconds"
        ]

    def pytorch(self, race: Race) -> dict[str, Contestant]:
        return race.pytorch(pytorch_epoch, self.widths, self.batch, self.dtype, self.zeros)

    def jax(self) -> dict[str, Contestant]:
        import jax
        import jax.numpy as jnp

        def loss(layers: Any, x: Any, y: Any) -> Any:
            for weight, bias in layers[:-1]:
                x = (jax.nn.relu if self.zeros else jnp.tanh)(x @ weight + bias)
            return -jnp.take_along_axis(jax.nn.log_softmax(x @ layers[-1][0] + layers[-1][1]), y[:, None], 1).mean()

        @jax.jit
        def epoch(state: Any, x: Any, y: Any, batches: Any) -> Any:
            def step(state: Any, rows: Any) -> Any:
                layers, first, second, count = state
                gradient = jax.grad(loss)(layers, x[rows], y[rows])
                first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, gradient)
                second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, second, gradient)
                rate, scale = 1e-3 / (1 - 0.9**count), 1 / (1 - 0.999**count)
                layers = jax.tree.map(
                    lambda w, m, v: w - rate * m / (jnp.sqrt(v * scale) + 1e-8), layers, first, second
                )
                return (layers, first, second, count + 1), None

            return jax.lax.scan(step, state, batches)[0]

        random = np.random.default_rng(0)
        x, y = jnp.asarray(samples()[0] - np.float32(0 if self.zeros else 0.5)), jnp.asarray(samples()[1])
        layers = [(jnp.asarray(random.uniform(-1, 1, (a, b)) / a**0.5), jnp.zeros(b)) for a, b in pairwise(self.widths)]
        zeros = jax.tree.map(jnp.zeros_like, layers)

        def turn() -> None:
            order = random.permutation(len(x))[: len(x) // self.batch * self.batch]  # a scan drops the short batch
            jax.block_until_ready(epoch((layers, zeros, zeros, jnp.float32(1)), x, y, order.reshape(-1, self.batch)))

        turn()
        return {"JAX": lambda: seconds_of(turn)}


SMALL, LARGE = Network((784, 256, 128, 10), 128), Network((784, 512, 512, 10), 256)


def run(race: Race) -> None:
    without_zeros = Network(SMALL.widths, SMALL.batch, zeros=False), Network((784, 251, 127, 10), 101, zeros=False)
    for network in SMALL, LARGE, *without_zeros:
        peers = network.pytorch(race) | network.jax()
        race.against(f"epoch of {network}", network.shale(race), peers, network.gigaflop())
