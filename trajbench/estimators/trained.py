"""The settings and the one training loop of every network."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import torch
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from trajbench.core import checks
from trajbench.core.diagnostics import Diagnostics
from trajbench.core.errors import NotConverged
from trajbench.estimators.base import Estimator, setting
from trajbench.numerics.networks import one_thread
from trajbench.numerics.torch_sweeps import check_device

# For presets. The first stops at its earliest chance, and the second never stops early.
BRIEF = {"patience": 1, "tol": 1e9}
FIXED = {"patience": 0}
_STALLS, _SLOWING, _CLIP = 3, 0.3, 3.0


@dataclass(frozen=True, kw_only=True)
class Trained(Estimator):
    """A method that trains networks by Adam.

    Parameters
    ----------
    patience, tol
        Training has stalled when the mean loss of `patience` steps is not below the best such mean by the
        share `tol`. It slows down at the first two stalls, and has converged at the third. With
        ``patience=0`` it takes `max_iter` steps at one rate.
    max_iter
        The most steps in each stage of training. If they run out, ``diagnostics.converged`` is false.
    device
        A torch device, such as "cuda".
    progress
        Whether to show a bar in a terminal or a notebook.
    """

    usual_seconds: ClassVar[float] = 8.0
    # With a noisy loss, the jitter of the weights hides a slow gain, and training would stop too soon.
    averages_weights: ClassVar[bool] = False

    learning_rate: float = setting(0.01, checks.positive)
    weight_decay: float = setting(0.0, checks.between(0))
    batch_size: int = setting(128, checks.whole(4))
    width: int = setting(64, checks.whole(2, 4096))
    patience: int = setting(50, checks.whole(0))
    tol: float = setting(0.01, checks.between(0))
    max_iter: int = setting(5000, checks.count)
    device: str = setting("cpu", check_device)
    progress: bool = setting(True, checks.flag)

    def train(
        self,
        parameters: Iterable[torch.Tensor],
        loss: Callable[[float], torch.Tensor],
        *,
        warm_up: int = 0,
        floor: float = 0.0,
        judge: Callable[[], torch.Tensor] | None = None,
        most: float = math.inf,
    ) -> Diagnostics:
        """Minimise ``loss(warmth)``, where `warmth` rises from 0 to 1 over the first `warm_up` steps.

        A gain is measured against the loss's size, or `floor` if that is larger. `judge` gives a loss on
        held-out cells to watch in its place, and `most` lowers `max_iter`.
        """
        parameters, budget = list(parameters), int(min(self.max_iter, most))
        adam = torch.optim.AdamW(parameters, self.learning_rate, weight_decay=self.weight_decay, fused=True)
        history: list[float] = []
        best, gain, stalls, usual = math.inf, 0.0, 0, math.inf
        means = {p: p.detach().clone() for p in parameters if self.averages_weights and self.patience}
        with one_thread(), self._bar(budget) as show:
            while stalls < _STALLS and (step := len(history)) < budget:
                value = loss(min((step + 1) / (warm_up + 1), 1.0))
                adam.zero_grad()
                value.backward()
                # A rare huge gradient would stall Adam for many steps.
                size = float(torch.nn.utils.clip_grad_norm_(parameters, _CLIP * usual, foreach=True))
                history.append(value.item())
                if not math.isfinite(history[-1] + size):
                    raise NotConverged(
                        f"{self.name} diverged at step {step + 1}: its loss or gradient is not finite. "
                        f"Lower learning_rate from {self.learning_rate:g}."
                    )
                usual = (
                    0.9 * usual + 0.1 * min(size, _CLIP * usual) if 0 < usual < math.inf else size or usual
                )
                adam.step()
                for parameter, mean in means.items():
                    mean.lerp_(parameter.data, min(2 / self.patience, 1))
                show(step + 1, history[-1])
                if self.patience and step >= warm_up and (step + 1 - warm_up) % self.patience == 0:
                    _exchange(means)
                    with torch.no_grad():
                        level = float(judge()) if judge else float(np.mean(history[-self.patience :]))
                    _exchange(means)
                    gain, best = (best - level) / max(abs(level), floor, 1e-30), min(best, level)
                    if gain < self.tol:
                        stalls += 1
                        adam.param_groups[0]["lr"] *= _SLOWING
        _exchange(means)
        return Diagnostics(stalls == _STALLS, len(history), min(max(gain, 0.0), 1.0), tuple(history))

    @contextmanager
    def _bar(self, budget: int) -> Iterator[Callable[[int, float], None]]:
        console = Console(stderr=True)
        if not (self.progress and (console.is_terminal or console.is_jupyter)):
            yield lambda step, loss: None
            return
        text = "step {task.completed} of at most {task.total}, loss {task.fields[loss]:.4g}"
        columns = (TextColumn("{task.description}", markup=False), BarColumn(), TextColumn(text))
        with Progress(*columns, TimeElapsedColumn(), console=console, transient=True) as bar:
            task = bar.add_task(self.name, total=budget, loss=math.nan)
            yield lambda step, loss: bar.update(task, completed=step, loss=loss)


def _exchange(others: dict[torch.Tensor, torch.Tensor]) -> None:
    """Swap each parameter's values with those that are kept for it."""
    for parameter, other in others.items():
        parameter.data, other.data = other.data, parameter.data


def in_turn(stages: Sequence[Diagnostics]) -> Diagnostics:
    """One record for the stages of training, with their losses end to end."""
    return replace(Diagnostics.combine(stages), loss=sum((stage.loss for stage in stages), ()))


def own_default(name: str, value: Any) -> Any:
    """Declare one of `Trained`'s settings again, with another default."""
    return field(default=value, metadata=Trained.__dataclass_fields__[name].metadata)
