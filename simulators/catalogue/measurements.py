"""One fork, measured in each of the ways that make inference harder."""

from ..counts import Counts
from ..design import Design
from ..observation import Coordinates, Lift
from ..potency import Narrowing
from ..scenario import Scenario
from .landscapes import BIFURCATION, GRADIENT

POOLED = "Without times, the order can be found but not the speed, and the direction needs the root."

SCENARIOS = {
    "bifurcation-lifted": Scenario(
        BIFURCATION,
        Lift(noise=0.003),
        summary="The fork, lifted linearly to 2,000 genes",
        identifies=f"{GRADIENT} Distances are kept, but a little noise in each gene adds up.",
    ),
    "bifurcation-curved": Scenario(
        BIFURCATION,
        Lift(curvature=0.7, noise=0.003),
        summary="The fork, lifted to a curved sheet in 2,000 genes",
        identifies="The noise differs from place to place on the sheet, so no single σ is right.",
    ),
    "bifurcation-counts": Scenario(
        BIFURCATION,
        Counts(),
        summary="The fork as counts of 2,000 genes, with library size, overdispersion and dropout",
        identifies="Counting noise cannot be told from the cells' own noise, and no single σ is right.",
    ),
    "bifurcation-batches": Scenario(
        BIFURCATION,
        Coordinates(batch_effect=0.15),
        summary="The fork, with a batch effect at each time",
        identifies="A batch's shift cannot be told from movement, unless movement is taken to be smooth.",
    ),
    "bifurcation-uneven": Scenario(
        BIFURCATION,
        design=Design(times=(0, 0.05, 0.15, 0.5, 0.6, 1), n_cells=(40, 600, 120, 25, 400, 150)),
        summary="The fork, at uneven times and with uneven sample sizes",
        identifies=f"{GRADIENT} The sample sizes say nothing about growth.",
    ),
    "bifurcation-pooled": Scenario(
        BIFURCATION,
        design=Design(n_times=100, n_cells=20, pooled=True),
        summary="The fork as one snapshot without times",
        identifies=POOLED,
    ),
    "bifurcation-potency": Scenario(
        BIFURCATION,
        Narrowing(),
        Design(n_times=100, n_cells=15, pooled=True),
        summary="The fork as one snapshot of counts, in which expression narrows on a known gene network",
        identifies="Without times the speed cannot be found. Entropy falls with time, so no root is needed.",
    ),
}
