"""An external command: match the cells of consecutive times one to one. It does not import trajbench."""

import argparse
from itertools import pairwise

import anndata
import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

parser = argparse.ArgumentParser()
parser.add_argument("input")
parser.add_argument("output")
parser.add_argument("--power", type=float, default=2)
arguments = parser.parse_args()

cells = anndata.read_h5ad(arguments.input)
time = cells.obs["time"].to_numpy()
coupling = sparse.lil_array((cells.n_obs, cells.n_obs))
for now, later in pairwise(np.unique(time)):
    sources, targets = np.flatnonzero(time == now), np.flatnonzero(time == later)
    targets = np.resize(targets, max(len(sources), len(targets)))  # so that every source gets a target
    rows, columns = linear_sum_assignment(cdist(cells.X[sources], cells.X[targets]) ** arguments.power)
    coupling[sources[rows], targets[columns]] = 1

cells.obsp["coupling"] = coupling.tocsr()
cells.write_h5ad(arguments.output)
