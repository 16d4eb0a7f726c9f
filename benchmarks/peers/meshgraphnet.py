"""A training step of the example MeshGraphNet, with 4 rounds, on a periodic mesh of 10,000 nodes and 60,000 edges."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from peers import pytorch
from peers.race import Contestant, Race, seconds_of

SIDE, WIDTH, ROUNDS = 100, 128, 4
EXAMPLE = Path(__file__).parents[2] / "examples/meshgraphnet.yaml"


def mesh() -> dict[str, Any]:
    random, nodes = np.random.default_rng(0), np.arange(SIDE * SIDE).reshape(SIDE, SIDE)
    steps = [(0, 1), (1, 0), (1, 1), (0, -1), (-1, 0), (-1, -1)]
    sources = np.stack([np.roll(nodes, step, (0, 1)).ravel() for step in steps], 1).ravel()
    return {
        "edges": np.stack([sources, nodes.repeat(len(steps))]),
        "features": random.standard_normal((nodes.size, 8), np.float32),
        "edge_features": random.standard_normal((sources.size, 3), np.float32),
        "targets": random.standard_normal((nodes.size, 1), np.float32),
    }


def perceptron(inputs: int, outputs: int = WIDTH) -> nn.Sequential:
    layers = pytorch.network((inputs, WIDTH, WIDTH, outputs), nn.ReLU(inplace=True))
    return layers.append(nn.LayerNorm(WIDTH)) if outputs == WIDTH else layers


class Network(nn.Module):
    def __init__(self, on_nodes: bool) -> None:
        super().__init__()
        self.on_nodes, self.nodes, self.edges, self.head = on_nodes, perceptron(8), perceptron(3), perceptron(WIDTH, 1)
        self.messages = nn.ModuleList(perceptron(3 * WIDTH) for _ in range(ROUNDS))
        self.updates = nn.ModuleList(perceptron(2 * WIDTH) for _ in range(ROUNDS))

    def message(self, layers: Any, nodes: torch.Tensor, edges: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
        if not self.on_nodes:
            return layers(torch.cat([edges, *(nodes.index_select(0, end) for end in ends)], 1))
        own, *others = layers[0].weight.split(WIDTH, 1)
        first = nn.functional.linear(edges, own, layers[0].bias)
        for weight, end in zip(others, ends):
            first += (nodes @ weight.T).index_select(0, end)
        return layers[1:](first)

    def forward(self, nodes: torch.Tensor, edges: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
        nodes, edges = self.nodes(nodes), self.edges(edges)
        for layers, update in zip(self.messages, self.updates):
            message = self.message(layers, nodes, edges, ends)
            inflow = torch.zeros_like(nodes).index_add_(0, ends[1], message)
            nodes, edges = nodes + update(torch.cat([nodes, inflow], 1)), edges + message
        return self.head(nodes)


def pytorch_step(on_nodes: bool) -> Contestant:
    data, model = {key: torch.as_tensor(values) for key, values in mesh().items()}, Network(on_nodes)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def step() -> None:
        optimizer.zero_grad()
        prediction = model(data["features"], data["edge_features"], data["edges"])
        nn.functional.mse_loss(prediction, data["targets"]).backward()
        optimizer.step()

    step()
    return lambda: seconds_of(step, 2)


def job_of(race: Race) -> Path:
    data: dict[str, Any] = {}
    for key, values in (mesh() | {"split": np.arange(SIDE * SIDE)}).items():
        data[key] = str(race.folder / f"mesh-{key}.npy")
        np.save(data[key], values)
    layers = EXAMPLE.read_text().split("\nmodel:")[1].split("\nloss:")[0]
    layers = layers.replace("times: 15", f"times: {ROUNDS}").replace("recompute: true", "recompute: false")
    path = race.folder / "meshgraphnet.yaml"
    path.write_text(f"data: {data | {'split': {'train': data['split']}}}\nmodel:{layers}\nloss: mse\noptimizer: adam\n")
    return path


def run(race: Race) -> None:
    job = job_of(race)
    plain, rewritten = race.pytorch(pytorch_step, False), race.pytorch(pytorch_step, True, label=", rewritten")
    ours = {"Shale": lambda: race.bench("train", job, "--warmup", 1, "--repeats", 2)["seconds"]}
    times = race.take_turns(ours | plain | rewritten)
    race.report("step of MeshGraphNet", times["Shale"], {name: times[name] for name in plain})
    race.report(
        "  where PyTorch too multiplies on the nodes", times["Shale"], {name: times[name] for name in rewritten}
    )
