"""Estimators and scenarios by name. Each is imported only when it is asked for."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from trajbench.core.errors import InputError, unknown_name

if TYPE_CHECKING:
    from trajbench.core.truth import Simulation
    from trajbench.core.types import Seed
    from trajbench.estimators.base import Estimator

_BUILT_IN = {
    "stationary": "controls.stationary:Stationary",
    "translation": "controls.translation:Translation",
    "independent": "controls.independent:Independent",
    "random": "controls.random:Random",
    "root-distance": "controls.root_distance:RootDistance",
    "nearest-terminal": "controls.nearest_terminal:NearestTerminal",
    "monocle1": "pseudotime.monocle1:Monocle1",
    "monocle2": "pseudotime.monocle2:Monocle2",
    "monocle3": "pseudotime.monocle3:Monocle3",
    "slingshot": "pseudotime.slingshot:Slingshot",
    "stemid": "pseudotime.stemid:StemID",
    "scent": "pseudotime.scent:SCENT",
    "mce": "pseudotime.mce:MCE",
    "dpt": "pseudotime.dpt:DPT",
    "paga": "pseudotime.paga:PAGA",
    "palantir": "pseudotime.palantir:Palantir",
    "pba": "markov.pba:PBA",
    "mutrans": "markov.mutrans:MuTrans",
    "cellrank-pseudotime": "markov.cellrank_pseudotime:CellRankPseudotime",
    "cellrank-realtime": "markov.cellrank_realtime:CellRankRealTime",
    "cellrank-velocity": "markov.cellrank_velocity:CellRankVelocity",
    "velocyto": "velocity.velocyto:Velocyto",
    "scvelo-stochastic": "velocity.stochastic:Stochastic",
    "scvelo-dynamical": "velocity.dynamical:Dynamical",
    "unitvelo": "velocity.unitvelo:UniTVelo",
    "tfvelo": "velocity.tfvelo:TFvelo",
    "veloae": "velocity.veloae:VeloAE",
    "latentvelo": "velocity.latentvelo:LatentVelo",
    "velovi": "velocity.velovi:VeloVI",
    "velovae": "velocity.velovae:VeloVAE",
    "deepvelo": "velocity.deepvelo:DeepVelo",
    "celldancer": "velocity.celldancer:CellDancer",
    "dynamo": "fields.dynamo:Dynamo",
    "neural-field": "fields.neural_field:NeuralField",
    "graphvelo": "fields.graphvelo:GraphVelo",
    "graph-dynamo": "fields.graph_dynamo:GraphDynamo",
    "exact-ot": "transport.exact_ot:ExactOT",
    "entropic-ot": "transport.entropic_ot:EntropicOT",
    "unbalanced-ot": "transport.unbalanced_ot:UnbalancedOT",
    "wot": "transport.wot:WaddingtonOT",
    "moscot": "transport.moscot:Moscot",
    "moscot-lowrank": "transport.moscot:MoscotLowRank",
    "gwot": "transport.gwot:GlobalWaddingtonOT",
    "mfl": "transport.mfl:MeanFieldLangevin",
    "graphfp": "transport.graphfp:GraphFP",
    "trajectorynet": "neural.trajectorynet:TrajectoryNet",
    "mioflow": "neural.mioflow:MIOFlow",
    "ot-cfm": "neural.ot_cfm:OTCFM",
    "sf2m": "neural.sf2m:SF2M",
    "prescient": "neural.prescient:PRESCIENT",
    "pi-sde": "neural.pi_sde:PISDE",
    "nlsb": "neural.nlsb:NLSB",
    "tigon": "neural.tigon:TIGON",
    "udsb": "neural.udsb:UDSB",
    "deepruot": "neural.deepruot:DeepRUOT",
    "stlearn": "spatial.stlearn:StLearn",
    "stt": "spatial.stt:STT",
    "spatrack": "spatial.spatrack:SpaTrack",
    "isort": "spatial.isort:ISORT",
    "topovelo": "spatial.topovelo:TopoVelo",
    "paste": "spatial.paste:PASTE",
    "moscot-spatiotemporal": "spatial.moscot_spatiotemporal:MoscotSpatiotemporal",
    "dest-ot": "spatial.dest_ot:DeSTOT",
    "spateo": "spatial.spateo:Spateo",
    "rigid-ot": "spatial.rigid_ot:RigidOT",
    "stvcr": "spatial.stvcr:STVCR",
    "jkonet-star": "newer.jkonet_star:JKOnetStar",
    "appex": "newer.appex:APPEX",
    "wfr-fm": "newer.wfr_fm:WFRFM",
    "driftfit": "newer.driftfit:DriftFit",
}
# The authors' own packages. They run only when they are named.
PEERS = {
    "peer:wot": "peers.wot:PeerWOT",
    "peer:moscot": "peers.moscot:PeerMoscot",
    "peer:moscot-spatiotemporal": "peers.moscot_spatiotemporal:PeerSpatiotemporal",
    "peer:gwot": "peers.gwot:PeerGWOT",
    "peer:scanpy": "peers.scanpy:PeerScanpy",
    "peer:palantir": "peers.palantir:PeerPalantir",
    "peer:cellrank": "peers.cellrank:PeerCellRank",
    "peer:pyslingshot": "peers.pyslingshot:PeerSlingshot",
    "peer:scvelo-steady-state": "peers.scvelo:PeerSteadyState",
    "peer:scvelo-stochastic": "peers.scvelo:PeerStochastic",
    "peer:scvelo-dynamical": "peers.scvelo:PeerDynamical",
}
_registered: dict[str, type[Estimator]] = {}


def register[E: type[Estimator]](cls: E) -> E:
    """Class decorator: make an estimator available under its `name`."""
    if cls.name in _BUILT_IN or cls.name == "oracle":
        raise InputError(f"The name {cls.name!r} belongs to a built-in estimator. Choose another.")
    _registered[cls.name] = cls
    return cls


def registered() -> list[type[Estimator]]:
    """The classes given to `register` in this process."""
    return list(_registered.values())


def built_in_names() -> list[str]:
    """The names of trajbench's own estimators."""
    return list(_BUILT_IN)


def control_names() -> list[str]:
    """The names of the estimators that set the null of a benchmark."""
    own = [name for name, home in _BUILT_IN.items() if home.startswith("controls.")]
    return own + [name for name, cls in _registered.items() if cls.family == "controls"]


def families() -> set[str]:
    """Those of the built-in and registered estimators."""
    return {home.partition(".")[0] for home in _BUILT_IN.values()} | {c.family for c in _registered.values()}


def estimator_names() -> list[str]:
    """The name of every estimator: built in, registered, or an entry point of an installed package."""
    return list({**_BUILT_IN, **_registered, **_entry_points()})


def estimator(name: str, /, **settings: Any) -> Estimator:
    """The estimator called `name`, or the one at ``module:Class``, with any of its settings changed."""
    if home := _BUILT_IN.get(name) or PEERS.get(name):
        found = resolve_name(f"trajbench.estimators.{home}")
    elif name in estimator_names() or (":" in str(name) and not name.startswith("peer:")):
        base = resolve_name("trajbench.estimators.base:Estimator")
        found = _registered.get(name) or outside(name, base, _entry_points().get(name))
    else:
        raise unknown_name("estimator", name, [*estimator_names(), *PEERS])
    return getattr(found, "from_settings" if isinstance(found, type) else "with_settings")(**settings)


@cache
def _entry_points() -> dict[str, str]:
    from importlib.metadata import entry_points

    points = entry_points(group="trajbench.estimators")
    return {point.name: f"{point.module}:{point.attr}" for point in points if point.name != "oracle"}


def outside(name: str, base: type, home: str | None = None) -> Any:
    """The instance or subclass of `base` at ``module:attribute``, which is `home` or else the name."""
    (module_name, _, attribute), kind = (home or name).partition(":"), base.__name__
    try:
        module = import_module(module_name)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"Cannot import the {kind.lower()} {name!r}: {cause}") from error
    members = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, base)
        or (isinstance(value, type) and issubclass(value, base) and value is not base)
    }
    if attribute not in members:
        raise unknown_name(f"{kind} in {module_name}", attribute, members)
    return members[attribute]


def scenarios() -> Mapping[str, Any]:
    """Every scenario, by name."""
    return resolve_name("trajbench.simulators.catalogue:SCENARIOS")


def scenario_names() -> list[str]:
    """The name of every scenario."""
    return list(scenarios())


def scenario(name: str) -> Any:
    """The scenario called `name`, or the one at ``module:attribute``."""
    if ":" in str(name):
        return outside(name, resolve_name("trajbench.simulators:Scenario"))
    if name not in scenarios():
        raise unknown_name("scenario", name, scenarios())
    return scenarios()[name]


def simulate(name: str, /, rng: Seed = None, **changes: Any) -> Simulation:
    """Simulate the scenario called `name`. Keywords such as `n_times`, `n_cells` or `sigma` change it."""
    return scenario(name).changed(**changes).simulate(rng)
