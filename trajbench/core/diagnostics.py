"""How a solver's work went."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Diagnostics:
    """The record of a solve or a fit.

    Attributes
    ----------
    converged
        False only if a trained method used up its budget. A solver with a certificate raises instead.
    iterations
        Passes or steps, summed over all problems solved.
    residual
        The solver's own stopping quantity, such as a marginal error or a duality gap.
    loss
        The objective after each step, where there is one objective.
    chosen
        Values that were taken from the data and not given, by name. An estimated σ is here as ``"sigma"``.
    unfitted_genes
        The names, or else the columns, of the genes whose velocity is 0 because they were not fitted.
    weak_direction
        True if unspliced RNA does little to confirm that time runs as the fit says.
    unidentified
        The quantities, such as "sigma" or "rotation", that the method finds the data too weak to settle.
    """

    converged: bool = True
    iterations: int = 0
    residual: float = 0.0
    loss: tuple[float, ...] = field(default=(), repr=False)
    chosen: Mapping[str, float] = field(default_factory=dict)
    unfitted_genes: tuple[str | int, ...] = field(default=(), repr=False)
    weak_direction: bool = False
    unidentified: tuple[str, ...] = ()

    @classmethod
    def combine(cls, parts: Sequence[Diagnostics]) -> Diagnostics:
        """One record for several separate solves."""
        return cls(
            converged=all(part.converged for part in parts),
            iterations=sum(part.iterations for part in parts),
            residual=max(part.residual for part in parts),
            loss=parts[0].loss if len(parts) == 1 else (),
        )
