"""What the survey times, at the usual size (`scale` 1) and at ten times it.

A cold call is timed with its imports, so each is made only where it is needed.
"""

import pickle
from functools import partial
from typing import ClassVar

import numpy as np

import trajbench as tb
from trajbench.core import registry

SEED, CELLS, SCALES = 4099, 1000, (1, 10)


class Kind:
    def prepare(self, folder):
        """Write the inputs."""

    def warm_up(self, name, folder):
        """A short call that loads the code, for what takes too long to be run every way."""

    def command(self, name, scale, folder):
        """The words after `trajbench`, without --out."""

    def peer(self, name, scale, folder):
        """Its name, and its call on the same input."""


class Estimators(Kind):
    """A fit to 1,000 cells, with its order, fates and velocities."""

    # The scenario, its number of times, and its other changes.
    INPUTS: ClassVar = {
        "course": ("three-fates", 5, {"dimension": 10}),
        "genes": ("bifurcation-potency", 100, {}),
        "splicing": ("splicing-branching", 100, {}),
        "slices": ("spreading", 4, {}),
        "slice": ("outgrowth", 100, {}),
    }

    def names(self):
        return registry.built_in_names()

    def prepare(self, folder):
        from trajbench.io.fitted import annotated_cells

        for label, (scenario, n_times, changes) in self.INPUTS.items():
            for scale in SCALES:
                n_cells = scale * CELLS // n_times
                made = tb.simulate(scenario, rng=SEED, n_times=n_times, n_cells=n_cells, **changes)
                annotated_cells(made.data).write_h5ad(folder / f"{label}-{scale}.h5ad")
                (folder / f"{label}-{scale}.pickle").write_bytes(pickle.dumps((made.data, made.priors)))

    def _input(self, name, scale, folder):
        method = tb.estimator(name)
        if method.family == "spatial":
            label = "slices" if method.min_times else "slice"
        elif "spliced" in method.needs or method.family == "fields":
            label = "splicing"
        else:
            label = "course" if method.min_times or method.family == "controls" else "genes"
        return folder / f"{label}-{scale}.h5ad", *pickle.loads(
            (folder / f"{label}-{scale}.pickle").read_bytes()
        )

    def call(self, name, scale, folder, preset=None):
        method, (_, data, priors) = tb.estimator(name), self._input(name, scale, folder)

        def answer():
            fit = (method.with_preset(preset) if preset else method).fit(data, priors, rng=0)
            return [getattr(fit, output)() for output in fit.offers & {"pseudotime", "fates", "velocity"}]

        return answer

    def warm_up(self, name, folder):
        return self.call(name, 1, folder, "smoke") if tb.estimator(name).is_slow else None

    def command(self, name, scale, folder):
        if "network" in tb.estimator(name).needs:  # which no option gives
            return None
        path, data, priors = self._input(name, scale, folder)
        words = ["fit", name, path, "--root", priors.root] + ["--sigma", priors.sigma] * bool(priors.sigma)
        return words + ["--time", "time"] * (data.time is not None)


class Scenarios(Kind):
    """Its own design, and ten times the cells. The command also works out and writes each cell's truth."""

    def names(self):
        return tb.scenario_names()

    def _cells(self, name, scale):
        return np.multiply(registry.scenarios()[name].design.n_cells, scale).tolist()

    def call(self, name, scale, folder):
        return partial(tb.simulate, name, rng=SEED, n_cells=self._cells(name, scale))

    def command(self, name, scale, folder):
        cells = str(self._cells(name, scale)).replace(" ", "")
        return ["simulate", name, "--seed", SEED, "--set", f"n_cells={cells}"]


class Metrics(Kind):
    """1,000 points in 10 dimensions, paths of 10 steps, or cells. Graphs have 6 ends and forks, and 60."""

    def names(self):
        return tb.metrics.__all__

    def _arguments(self, name, scale):
        rng, n = np.random.default_rng(SEED), scale * CELLS
        x, y = rng.normal(size=(n, 10)), rng.normal(0.3, 1.2, size=(n, 10))
        places, time = (x[:, :2], x[:, :2] + 0.1 * y[:, :2]), np.arange(n) % 5
        paths = tuple(rng.normal(size=(2, n, 10, 3)).cumsum(axis=2))
        if name in ("brier", "calibration_error", "match_states", "total_variation"):
            import pandas as pd

            return [pd.DataFrame(table) for table in rng.dirichlet(np.ones(4), (2, n))]
        forks = np.arange(2, 6 * scale)
        trees = [[(0, 1), *((k // 2, k) for k in forks)], [(0, 1), *((k // 2 * 2 - 1, k) for k in forks)]]
        return {
            **dict.fromkeys(
                ("growth_correlation", "growth_error", "kendall", "spearman"), (x[:, 0], y[:, 0])
            ),
            **dict.fromkeys(("path_energy", "path_wasserstein", "two_time_energy"), paths),
            **dict.fromkeys(("migration_cosine", "migration_error"), (x[:, 2:4], y[:, 2:4], *places, time)),
            "alignment_error": places,
            "cross_boundary_direction": (x, y, y[:, 0] > 0, [(False, True)]),
            "first_passage_distance": (*paths, np.arange(10), lambda points: points[:, 0] > 2),
            "mass_error": (np.exp(x[:, 0]), np.exp(y[:, 0])),
            "rotation_error": (*places, time),
            "tissue_energy": (x, places[0], y, places[1]),
            "topology_distance": trees,
        }.get(name, (x, y))

    def call(self, name, scale, folder):
        return partial(getattr(tb.metrics, name), *self._arguments(name, scale))

    def peer(self, name, scale, folder):
        import ot
        from scipy import stats
        from sklearn.metrics import pairwise

        def contrast(between, x, y):
            return 2 * between(x, y).mean() - between(x, x).mean() - between(y, y).mean()

        def by_kernels(x, y):
            return [contrast(partial(pairwise.rbf_kernel, gamma=gamma), x, y) for gamma in (0.03, 0.1, 0.5)]

        def by_sinkhorn(x, y):
            x, y, tol = x.astype("f4"), y.astype("f4"), 1e-5 / np.sqrt(len(x))
            epsilon = 0.2 * y.var(axis=0).sum()  # its cost has no half
            return ot.bregman.empirical_sinkhorn_divergence(x, y, epsilon, stopThr=tol, numIterMax=200)

        exact = "POT", lambda x, y: ot.emd2([], [], ot.dist(x, y), numItermax=10**8)
        energy = "scikit-learn", partial(contrast, pairwise.euclidean_distances)
        found = {
            **dict.fromkeys(("energy", "path_energy"), energy),
            **dict.fromkeys(("wasserstein", "path_wasserstein"), exact),
            "mmd": ("scikit-learn", by_kernels),
            "sliced_wasserstein": ("POT", partial(ot.sliced_wasserstein_distance, n_projections=200)),
            "sinkhorn_divergence": ("POT", by_sinkhorn),
            "spearman": ("SciPy", stats.spearmanr),
            "kendall": ("SciPy", stats.kendalltau),
        }.get(name)
        flat = (a.reshape(len(a), -1).squeeze() for a in self._arguments(name, scale))
        return found and (found[0], partial(found[1], *flat))


class Readers(Kind):
    """From 2,000 cells of 5,000 genes to their principal components. The table holds only those."""

    FILES: ClassVar = {
        "h5ad": "cells.h5ad",
        "loom": "cells.loom",
        "10x h5": "cells.h5",
        "10x folder": "",
        "table": "cells.csv",
    }

    def names(self):
        return list(self.FILES)

    def _path(self, name, scale, folder):
        return folder / f"files-{scale}" / self.FILES[name]

    def prepare(self, folder):
        import anndata
        import h5py
        import loompy
        import pandas as pd
        from scipy import io, sparse

        for scale in SCALES:
            (here := folder / f"files-{scale}").mkdir()
            size = {"n_times": 5, "n_cells": 400 * scale, "n_genes": 5000}
            data = tb.simulate("bifurcation-counts", rng=SEED, **size).data
            cells = anndata.AnnData(counts := sparse.csr_matrix(data.counts))
            cells.obs_names, cells.var_names = "cell" + cells.obs_names, "gene" + cells.var_names
            cells.write_h5ad(here / "cells.h5ad")
            names = {"Gene": np.array(cells.var_names, str)}, {"CellID": np.array(cells.obs_names, str)}
            loompy.create(str(here / "cells.loom"), counts.T, *names)
            pd.DataFrame(data.x).add_prefix("pc").to_csv(here / "cells.csv", index=False)
            io.mmwrite(here / "matrix.mtx", counts.T.astype(int))
            cells.obs.to_csv(here / "barcodes.tsv", sep="\t", header=False)
            cells.var.assign(name=cells.var_names).to_csv(here / "genes.tsv", sep="\t", header=False)
            with h5py.File(here / "cells.h5", "w") as file:
                names = {"barcodes": cells.obs_names, "genes": cells.var_names, "gene_names": cells.var_names}
                parts = {"data": counts.data.astype("i4"), "indices": counts.indices, "indptr": counts.indptr}
                parts |= {key: np.array(index, "S") for key, index in names.items()}
                file.create_group("genome").update(parts | {"shape": counts.shape[::-1]})

    def call(self, name, scale, folder):
        return lambda: tb.read(self._path(name, scale, folder)).x

    def command(self, name, scale, folder):
        return ["fit", "random", self._path(name, scale, folder)]

    def peer(self, name, scale, folder):
        import loompy
        import pandas as pd
        import scanpy
        from test_reading import components_by_scanpy

        path = self._path(name, scale, folder)
        if name == "table":
            return "pandas", lambda: pd.read_csv(path).to_numpy()

        def by_loompy(path):  # scanpy no longer reads these itself
            with loompy.connect(path, "r") as file:
                return scanpy.AnnData(file.sparse().T.tocsr().astype("f4"))

        readers = {"10x h5": scanpy.read_10x_h5, "10x folder": scanpy.read_10x_mtx, "loom": by_loompy}
        read = readers.get(name, scanpy.read_h5ad)
        return "scanpy", lambda: components_by_scanpy(read(path))


KINDS = {"estimator": Estimators(), "scenario": Scenarios(), "metric": Metrics(), "reader": Readers()}
