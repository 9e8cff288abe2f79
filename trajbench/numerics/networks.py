"""Small networks and their random numbers. Nothing here touches torch's global generator."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from trajbench.core.types import Array
from trajbench.numerics.neighbours import rescaled

_BLOCK = 2048


class Draws:
    """Single-precision tensors on one device, and a seeded source of random ones."""

    def __init__(self, rng: np.random.Generator, device: str = "cpu") -> None:
        self.rng, self.device = rng, device
        self.generator = torch.Generator(device).manual_seed(int(rng.integers(2**63)))

    def tensor(self, values: Any) -> Tensor:
        """Whole numbers stay whole, so that they can index."""
        array = np.asarray(values)
        kind = np.int64 if array.dtype.kind in "iu" else np.float32
        return torch.from_numpy(np.require(array, kind, ["C", "W"])).to(self.device)

    def parameter(self, values: Any) -> Tensor:
        return nn.Parameter(self.tensor(np.array(values, np.float32)))

    def sparse(self, matrix: Any) -> Tensor:
        parts = (self.tensor(part) for part in (matrix.indptr, matrix.indices, matrix.data))
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # that CSR is in beta
            return torch.sparse_csr_tensor(*parts, matrix.shape, check_invariants=False)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.device)

    def rows(self, n_rows: int, size: int) -> Tensor:
        """`size` different rows, or all of them."""
        return self.tensor(self.rng.choice(n_rows, min(size, n_rows), replace=False))

    def gaussian(self, parameters: Tensor, prior: float = 1.0) -> tuple[Tensor, Tensor]:
        """From means and then log sds on the last axis: a draw, and the KL divergence from N(0, prior²)."""
        mean, log_sd = parameters.chunk(2, -1)
        log_sd = log_sd.clamp(-8, 4)
        divergence = (mean**2 + (2 * log_sd).exp()) / (2 * prior**2) - log_sd + np.log(prior) - 0.5
        return mean + log_sd.exp() * self.normal(*mean.shape), divergence.sum(-1)

    def dropout(self, values: Tensor, share: float) -> Tensor:
        return values * (self.uniform(*values.shape) >= share) / (1 - share) if share else values

    def linear(self, n_in: int, n_out: int, gain: float = 1.0) -> nn.Linear:
        layer = nn.Linear(n_in, n_out, device="meta")
        reach = gain / np.sqrt(n_in)
        layer.weight = nn.Parameter(reach * (2 * self.uniform(n_out, n_in) - 1))
        layer.bias = nn.Parameter(reach * (2 * self.uniform(n_out) - 1))
        return layer

    def mlp(self, sizes: Sequence[int], activation: Any = nn.SiLU, last_gain: float = 1.0) -> nn.Sequential:
        """With no activation after the last layer, whose first weights are scaled by `last_gain`."""
        hidden = [part for pair in pairwise(sizes[:-1]) for part in (self.linear(*pair), activation())]
        return nn.Sequential(*hidden, self.linear(sizes[-2], sizes[-1], last_gain))


def as_array(values: Tensor) -> Array:
    return values.detach().cpu().numpy()


def correlations(a: Tensor, b: Tensor, counted: Tensor | None = None) -> Tensor:
    """Pearson's for each column, over the rows that are `counted`."""
    if counted is None:
        a, b = a - a.mean(0), b - b.mean(0)
    else:
        sizes = counted.sum(0).clamp(min=1)
        a, b = ((values - (values * counted).sum(0) / sizes) * counted for values in (a, b))
    return (a * b).sum(0) * (a.square().sum(0) * b.square().sum(0) + 1e-12).rsqrt()


def normal_loss(error: Tensor, log_sd: Tensor) -> Tensor:
    """The negative log density, without its constant."""
    return 0.5 * (error * (-log_sd).exp()).square() + log_sd


class Convolution:
    """Kipf and Welling's mean over a symmetric graph, in which each cell is its own neighbour too."""

    def __init__(self, graph: Any, draws: Draws) -> None:
        looped = sparse.csr_array(graph + sparse.eye_array(graph.shape[0]))
        factors = looped.sum(axis=1) ** -0.5
        self.matrix = draws.sparse(rescaled(looped, factors, factors))

    def __call__(self, values: Tensor) -> Tensor:
        return _SymmetricProduct.apply(self.matrix, values)


class _SymmetricProduct(torch.autograd.Function):
    """torch would transpose the matrix in every backward pass."""

    @staticmethod
    def forward(context: Any, matrix: Tensor, values: Tensor) -> Tensor:
        context.matrix = matrix
        return matrix @ values

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, context.matrix @ gradient.contiguous()


@contextmanager
def one_thread() -> Iterator[None]:
    """These networks are too small to gain from threads, and their results would depend on the number."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def evaluated(function: Callable[[Tensor], Tensor], draws: Draws, x: Array) -> Array:
    """A network's values at many points, a block at a time."""
    with torch.no_grad(), one_thread():
        blocks = [as_array(function(draws.tensor(x[lo : lo + _BLOCK]))) for lo in range(0, len(x), _BLOCK)]
    return np.concatenate(blocks, dtype=float)
