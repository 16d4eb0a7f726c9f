"""The models of field_models.SEQUENCES, as one would write them in PyTorch."""

from collections.abc import Callable

import torch
from torch import nn

from peers import pytorch


class BiLstm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(9, 96, batch_first=True, bidirectional=True), nn.Linear(192, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.lstm(x)[0])


def encoder() -> nn.Module:
    layers = [nn.TransformerEncoderLayer(128, 4, 512, 0, "gelu", batch_first=True, norm_first=True) for _ in range(4)]
    return nn.Sequential(nn.Linear(16, 128), *layers, nn.Linear(128, 8))


class Fourier(nn.Module):
    def __init__(self, width: int, modes: int) -> None:
        super().__init__()
        self.modes, self.local = modes, nn.Conv2d(width, width, 1)
        self.weights = nn.ParameterList(torch.rand(width, width, modes, modes, 2) / width**2 for _ in range(2))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        spectrum = torch.fft.rfft2(x)
        mixed = torch.zeros_like(spectrum)
        for rows, weight in zip((slice(self.modes), slice(-self.modes, None)), self.weights):
            kept = ..., rows, slice(self.modes)
            mixed[kept] = torch.einsum("bixy,ioxy->boxy", spectrum[kept], torch.view_as_complex(weight.contiguous()))
        return nn.functional.gelu(torch.fft.irfft2(mixed) + self.local(x))


def fno() -> nn.Module:
    middle = [Fourier(20, 12) for _ in range(4)]
    return nn.Sequential(nn.Conv2d(3, 20, 1), *middle, nn.Conv2d(20, 128, 1), nn.GELU(), nn.Conv2d(128, 1, 1))


class Poisson(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.network = pytorch.network((2, 32, 32, 32, 1), nn.Tanh())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x.detach().requires_grad_()
        u = self.network(x)
        slopes = torch.autograd.grad(u.sum(), x, create_graph=True)[0]
        for axis in range(2):
            u = u + torch.autograd.grad(slopes[:, axis].sum(), x, create_graph=True)[0][:, axis, None]
        return u


MODULES: dict[str, Callable[[], nn.Module]] = {
    "bilstm": BiLstm,
    "encoder": encoder,
    "fno": fno,
    "poisson": Poisson,
    "poisson-4096": Poisson,
}
