"""The named scenarios, in families."""

from . import branching, landscapes, measurements, non_gradient, rna, terrain, tissues

FAMILIES = {
    "Potentials": landscapes.SCENARIOS,
    "Random terrain": terrain.SCENARIOS,
    "Branching": branching.SCENARIOS,
    "Not gradients": non_gradient.SCENARIOS,
    "Observations": measurements.SCENARIOS,
    "Splicing": rna.SCENARIOS,
    "Space": tissues.SCENARIOS,
}
SCENARIOS = {name: scenario for family in FAMILIES.values() for name, scenario in family.items()}
