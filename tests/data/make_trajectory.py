"""Writes trajectory.json: a job, its data and first weights, and where PyTorch takes them. Needs PyTorch."""

import json
from pathlib import Path

import torch
from torch import nn

JOB = {
    "dtype": "float64",
    "model": [
        {"type": "dense", "units": 5},
        {"type": "batch_norm"},
        {"type": "gelu"},
        {"type": "dense", "units": 4, "activation": "tanh"},
        {"type": "layer_norm"},
        {"type": "dense", "units": 3},
    ],
    "loss": "cross_entropy",
    "optimizer": {"type": "adamw", "lr": 0.02, "weight_decay": 0.1, "eps": 1e-4},
    "schedule": {"type": "cosine"},
    "clip_norm": 0.8,
    "epochs": 4,
    "batch": 4,
    "shuffle": False,
}

torch.manual_seed(0)
torch.set_default_dtype(torch.float64)
x, y = torch.randn(11, 3).round(decimals=2), torch.randint(3, (11,))
model = nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5), nn.GELU(), nn.Linear(5, 4), nn.LayerNorm(4), nn.Linear(4, 3))
model[3].register_forward_hook(lambda module, inputs, output: output.tanh())
for parameter in model.parameters():
    parameter.data = parameter.data.round(decimals=2)


def state():
    return {key: value.tolist() for key, value in model.state_dict().items()}


record = {"job": JOB, "x": x.tolist(), "y": y.tolist(), "start": state(), "losses": []}
optimizer = torch.optim.AdamW(model.parameters(), lr=0.02, weight_decay=0.1, eps=1e-4)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, JOB["epochs"])
for _ in range(JOB["epochs"]):
    total = 0
    for features, labels in zip(x.split(JOB["batch"]), y.split(JOB["batch"])):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(features), labels)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), JOB["clip_norm"])
        optimizer.step()
        total += loss.item() * len(labels)
    schedule.step()
    record["losses"].append(total / len(x))
record |= {"end": state(), "predictions": model.eval()(x).tolist()}
lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in record.items()]
Path(__file__).with_name("trajectory.json").write_text("{" + ",\n ".join(lines) + "}\n")
