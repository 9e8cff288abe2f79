"""Sinkhorn's kernel on a torch device. Only vectors cross to it in each sweep."""

from collections.abc import Iterator
from typing import Any

from trajbench.core.errors import InputError
from trajbench.core.types import Array
from trajbench.numerics.gibbs import CUT, Exponents
from trajbench.numerics.sweeps import REACH

_BLOCK = 1 << 26  # exponents made at once, in double precision


def check_device(name: str, device: Any) -> str:
    """The name of a torch device that exists here, such as "cuda", "cuda:1" or "cpu"."""
    import torch

    try:
        torch.zeros(1, dtype=torch.float64, device=device).cpu()
    except (AssertionError, RuntimeError, TypeError) as error:
        raise InputError(
            f"{name} is {device!r}, which cannot be used: {str(error).splitlines()[0]}"
        ) from None
    return str(device)


class OnDevice:
    """Dense if the kernel takes at most `most_bytes`, or half of a GPU's free memory. Otherwise streamed."""

    def __init__(
        self, exponents: Exponents, log_v: Array, dtype: Any, device: str, most_bytes: float
    ) -> None:
        import torch

        self._torch, self._device, self._dtype, self._cut = (
            torch,
            device,
            getattr(torch, dtype.name),
            CUT[dtype],
        )
        offsets, shift = exponents.offsets(log_v)
        self._x, self._columns, self._offsets = map(self._send, (exponents.x, exponents.columns, offsets))
        self._rest, (n, m) = shift - exponents.half_x, exponents.shape
        if self._x.is_cuda:
            torch.cuda.empty_cache()
            most_bytes = torch.cuda.mem_get_info(self._x.device)[0] / 2
        self._kept = list(self._blocks()) if n * m * dtype.itemsize <= most_bytes else None
        self.reach = REACH if self._kept else 0.0

    def sweep(self, v: Array, log_a: Array, power: float) -> tuple[Array, Array, float]:
        torch, unit = self._torch, power * log_a.max()
        weights, log_rows = self._send(v).to(self._dtype), self._send(power * log_a - unit)
        log_sums, arriving = self._send(self._rest).clone(), self._send(0 * v)
        for rows, block, top in self._kept or self._blocks():
            sums = (block @ weights).double()
            log_sums[rows] += top + sums.log()
            u = torch.exp(log_rows[rows] + (1 - power) * log_sums[rows]) / sums
            arriving += ((u / u.max()).to(self._dtype) @ block).double() * u.max()
        return log_sums.cpu().numpy(), arriving.cpu().numpy(), unit

    def _blocks(self) -> Iterator[tuple[slice, Any, Any]]:
        height = max(1, _BLOCK // len(self._offsets))
        for start in range(0, len(self._x), height):
            rows = slice(start, start + height)
            block = self._torch.addmm(self._offsets, self._x[rows], self._columns)
            top = block.amax(dim=1)
            block = block.sub_(top[:, None]).to(self._dtype)
            yield rows, block.masked_fill_(block < self._cut, -float("inf")).exp_(), top

    def _send(self, array: Array) -> Any:
        return self._torch.as_tensor(array, dtype=self._torch.float64, device=self._device)
