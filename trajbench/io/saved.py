"""Fits in files. `docs/answers.md` describes the format."""

import inspect
from collections.abc import Collection
from pathlib import Path
from zipfile import BadZipFile

from trajbench import __version__
from trajbench.core.errors import InputError, TrajbenchError, listing, unknown_name
from trajbench.core.snapshots import PER_CELL, Snapshots
from trajbench.fits.direct import Direct, EitherFates
from trajbench.fits.fit import Fit, Solution
from trajbench.io.archive import Reader, Writer

FORMAT_VERSION = 1
_CHAIN = "data priors walk graph n_macrostates _seed _macrostates"
_DYNAMICS = "data priors times drift sigma growth_rate initial noise step repeats seed fate_axes"
# The format. A class may move. To rename a kind or an attribute, or to need a new one, takes a migration.
KINDS = {
    "cells": ("core.snapshots:Snapshots", "_x time spatial labels"),
    "priors": (
        "core.priors:Priors",
        "sigma root terminal growth population n_states network transitions exit_rates",
    ),
    "diagnostics": (
        "core.diagnostics:Diagnostics",
        "converged iterations residual loss chosen unfitted_genes weak_direction unidentified",
    ),
    "frame": ("fits.frame:Frame", "order length duration position"),
    "masses": ("fits.masses:Masses", "times sizes"),
    "tables": ("fits.direct:CellTables", "tables"),
    # Chains
    "chain": ("fits.chain:Chain", _CHAIN),
    "layered chain": ("fits.layered_chain:LayeredChain", f"{_CHAIN} couplings within stay layers _masses"),
    "open chain": ("estimators.markov.pba:OpenChain", f"{_CHAIN} _totals _losses"),
    "macrostates": ("fits.states:Macrostates", "memberships coarse cells initial terminal"),
    "attractors": (
        "fits.attractors:Attractors",
        "data priors memberships labels coarse law groups names edges",
    ),
    "jumps": ("estimators.fields.graph_dynamo:Jumps", "rates leaving walk"),
    "type chain": ("fits.type_chain:TypeChain", "data names types grid shares rates"),
    # Couplings
    "couplings": ("fits.couplings:Couplings", "data plans sigma supports times gaps masses"),
    "support": ("fits.couplings:Support", "points log_weights readout"),
    "kernel": ("numerics.gibbs:Gibbs", "x y epsilon shape"),
    "kernel plan": ("numerics.plans:GibbsPlan", "gibbs log_u log_v shape"),
    "sparse plan": ("numerics.plans:SparsePlan", "matrix shape"),
    "dense plan": ("numerics.plans:DensePlan", "matrix shape"),
    "product plan": ("numerics.plans:ProductPlan", "a b shape"),
    "factored plan": ("numerics.plans:FactoredPlan", "first second shape"),
    "composed plan": ("numerics.plans:Composed", "factors rows columns shape"),
    "paths": ("fits.sampled:SampledPaths", "times points weights"),
    "pooled": ("estimators.controls.random:_Pooled", "data"),
    # Dynamics and fields
    "dynamics": ("fits.dynamics:Dynamics", _DYNAMICS),
    "basis dynamics": ("fits.basis_dynamics:BasisDynamics", _DYNAMICS),
    "shifted": ("estimators.controls.shifted:Shifted", _DYNAMICS),
    "stepwise": ("estimators.controls.shifted:Stepwise", "times velocities"),
    "network dynamics": (
        "estimators.neural.dynamics:NetworkDynamics",
        f"{_DYNAMICS} flow density start_rates laws",
    ),
    "timed": ("estimators.neural.dynamics:Timed", "network centre start duration power is_number"),
    "pushed normals": ("estimators.neural.dynamics:PushedNormals", "network centre"),
    "network": ("numerics.recording:Recording", "steps"),
    "decoded": ("fits.decoded:Decoded", "inner coder"),
    "linear coder": ("fits.decoded:LinearCoder", "mean axes"),
    "network coder": ("estimators.neural.mioflow:Autoencoder", "linear to_codes to_points to_velocities"),
    "steady": ("estimators.fields.velocities:Steady", "function"),
    "network field": ("estimators.fields.neural_field:NetworkField", "network centre length speed"),
    "bumps": ("numerics.kernel_fields:KernelField", "centres sharpness weights"),
    "transfer": ("estimators.fields.graphvelo:Transfer", "phi"),
    "basis": ("numerics.drift_basis:Basis", "centres sharpness"),
    "basis field": ("numerics.drift_basis:BasisField", "basis tables start duration"),
    "fitted drift": ("estimators.newer.appex:_Field", "dynamics"),
    "first law": ("estimators.newer.first_law:FirstLaw", "mean offsets root"),
    "sde": ("estimators.newer.family:SDE", "field sigma first blur"),
    "sde growth": ("estimators.newer.fitted:Growth", "sde"),
    "sde dynamics": ("estimators.newer.fitted:SDEDynamics", f"{_DYNAMICS} sde draws masses"),
    "minor axes": ("estimators.newer.fitted:MinorAxes", "times means sds sigma"),
    "measured": ("estimators.newer.fitted:Measured", "major minor coder data"),
    # Space
    "tissue": ("fits.tissue:Tissue", "inner positions scale split extrapolates"),
    "atlas": ("estimators.spatial.isort:_Atlas", "mean unit x z penalty kernel"),
    "morphing": ("estimators.spatial.spateo:_Morphometric", "data positions fields matches"),
}


def save(fit: Fit, path: str | Path, overwrite: bool, without: Collection[str]) -> None:
    """An output without arguments is stored as its value. For any other, the part that gives it is."""
    path, without = Path(path).expanduser(), {without} if isinstance(without, str) else set(without)
    if path.exists() and (path.is_dir() or not overwrite):
        raise InputError(f"{path} already exists. Choose another name, or pass overwrite=True.")
    for name in without - fit.offers:
        raise unknown_name("output of this fit", name, fit.offers)
    writer, values, parts, causes = Writer(KINDS), {}, {}, {}
    for name in sorted(fit.offers - without):
        answer = fit._output(name)
        try:
            if name == "fates":
                values[name] = writer.add([answer(False), answer(True)])
            elif list(inspect.signature(getattr(Fit, name)).parameters) == ["self"]:
                values[name] = writer.add(answer())
            else:
                parts[name] = writer.add(fit._part(name))
        except (TypeError, TrajbenchError) as error:
            causes[name] = f"It needs {error}." if isinstance(error, TypeError) else str(error)
    if causes:
        raise InputError(
            f"Cannot save {listing(causes)} of {fit.name}. {next(iter(causes.values()))} "
            f"Nothing was written. To save the rest, pass without={sorted({*causes, *without})}."
        )
    data = {name: getattr(fit.data, name) for name in ("x", *PER_CELL, "gene_names", "source")}
    about = {
        "name": fit.name,
        "data": data,
        "preprocessing": None if fit.data.x_is_given else fit.data.preprocessing,
        "priors": fit.priors,
        "diagnostics": fit.diagnostics,
        "frame": fit._frame,
        "velocity_kind": fit.velocity_kind,
        "sigma": fit._solution.sigma,
    }
    places = [id(part) for part in fit._solution.parts]
    precedence = {name: places.index(id(fit._part(name))) for name in parts}
    versions = {"format": "trajbench fit", "format_version": FORMAT_VERSION, "trajbench_version": __version__}
    outputs = {"values": values, "parts": parts, "precedence": precedence}
    writer.write(path, {**versions, "about": writer.add(about), **outputs})


def load(path: str | Path) -> Fit:
    """A fit that `Fit.save` wrote, with its data and priors. No code in the file is run."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        reader = Reader(path, KINDS)
        if (version := reader.contents["format_version"]) != FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}; this trajbench reads up to {FORMAT_VERSION}."
            )
        return _fit(reader)
    except InputError:
        raise
    except (BadZipFile, EOFError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"Cannot read {path}: it is damaged, or was not written by fit.save.") from error


def _fit(reader: Reader) -> Fit:
    about = reader.value(reader.contents["about"])
    values, parts = (
        {name: reader.value(stored) for name, stored in reader.contents[key].items()}
        for key in ("values", "parts")
    )
    offers, data = frozenset([*values, *parts]), Snapshots(**about["data"], copy=False)
    if about["preprocessing"] is not None:
        data = data.made_by(about["preprocessing"])
    fates = [EitherFates(*values.pop("fates"))] if "fates" in values else []
    in_order = sorted(parts, key=reader.contents["precedence"].get)
    answering = [*fates, Direct(**values), *(parts[name] for name in in_order)]
    solution = Solution(answering, about["velocity_kind"], about["sigma"], about["diagnostics"])
    return Fit(about["name"], data, about["priors"], offers, about["diagnostics"], solution, about["frame"])
