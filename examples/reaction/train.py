"""Fits a burning rate in PyTorch, and writes the state_dict that reaction.f90 loads."""

from pathlib import Path

import torch
from safetensors.torch import save_file

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(2, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
states = torch.rand(1024, 2) * torch.tensor([2.0, 1.0])
temperature, fuel = states.split(1, dim=1)
rate = fuel * torch.exp(-1 / temperature)

optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(2000):
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(states), rate).backward()
    optimizer.step()
save_file(model.state_dict(), Path(__file__).with_name("weights.safetensors"))
