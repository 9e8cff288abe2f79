"""Public data sets by name. Each file is fetched from its authors' repository, and checked."""

import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from trajbench.core.errors import InputError, TrajbenchError, unknown_name
from trajbench.core.snapshots import Snapshots

ARCHIVE = "https://raw.githubusercontent.com"


@dataclass(frozen=True)
class DataSet:
    """`files` has the SHA-256 of each path in the `repository`, which ends with a commit."""

    summary: str
    credit: str
    folder: str
    repository: str
    files: Mapping[str, str]
    load: Callable[..., Snapshots]


def dataset(name: str) -> Snapshots:
    """A public data set. ``trajbench list datasets`` names them.

    Its files are kept in the folder that TRAJBENCH_DATA names, or else in the user's cache, and are
    downloaded if they are not there.
    """
    if name not in DATA_SETS:
        raise unknown_name("data set", name, DATA_SETS)
    entry = DATA_SETS[name]
    data = entry.load(*(_fetched(entry, path) for path in entry.files))
    return data.replace(
        source=f"{name}: {entry.summary}; {len(data):,} rows. From {entry.credit}.", copy=False
    )


def _fetched(entry: DataSet, path: str) -> Path:
    import pooch

    folder = Path(os.environ.get("TRAJBENCH_DATA") or pooch.os_cache("trajbench")).expanduser() / entry.folder
    file, address = folder / PurePosixPath(path).name, f"{ARCHIVE}/{entry.repository}/{path}"
    if file.exists() and pooch.file_hash(file) != entry.files[path]:  # pooch would replace it
        raise InputError(f"{file} differs from the published file. Move it away to fetch that again.")
    try:
        return Path(pooch.retrieve(address, entry.files[path], file.name, folder))
    except (OSError, ValueError) as error:
        raise TrajbenchError(
            f"Cannot fetch {address} ({type(error).__name__}). Save it as {file}."
        ) from error


def _reader(time: str, **choices: Any) -> Callable[[Path], Snapshots]:
    def load(path: Path) -> Snapshots:
        from trajbench.io.read import read

        return read(path, time, **choices)

    return load


def _embryoid_body(path: Path) -> Snapshots:
    cells = np.load(path)
    return Snapshots(np.vstack(cells), np.repeat(1.5 + 6 * np.arange(5), cells.shape[1]))


def _endoderm(levels: Path, genes: Path, times: Path) -> Snapshots:
    names = np.loadtxt(genes, str)
    return Snapshots(time=np.loadtxt(times)[:, 0], expression=np.loadtxt(levels).T, gene_names=names)


def _pancreas(path: Path) -> Snapshots:
    import rdata
    from scipy import sparse

    with warnings.catch_warnings(action="ignore"):  # about R's classes
        cells = rdata.read_rda(path)["pancreas"]
    layers = {name: sparse.csr_array(np.asarray(cells[name]).T) for name in ("spliced", "unspliced")}
    genes, names = (cells["spliced"].coords[axis].values for axis in cells["spliced"].dims)
    return Snapshots(**layers, labels=cells["clusters"], cell_names=names, gene_names=genes)


def _labelled_table(column: int) -> Callable[[Path], Snapshots]:
    def load(path: Path) -> Snapshots:
        import pandas as pd

        table = pd.read_csv(path)
        labels = table.pop(table.columns[column])
        return Snapshots(table, labels=labels, gene_names=table.columns)

    return load


_DEEPRUOT = "zhenyiizhang/DeepRUOT/2289c81032010922aadd9f848db9ffb1a10efb48"
DATA_SETS = {
    "emt": DataSet(
        "A549 cells under TGFB1 at 4 times, in 10 dimensions",
        "Cook and Vanderhyden 2020, embedded by Sha et al. 2024",
        "emt",
        _DEEPRUOT,
        {"data/emt.csv": "820eca0ca6a9b8c5aba970dda04052b2e2ea4489b712b948559fe5cd185a8294"},
        _reader("samples"),
    ),
    "haematopoiesis-2d": DataSet(
        "mouse blood progenitors at 3 times, in 2 dimensions",
        "Weinreb et al. 2020",
        "haematopoiesis-2d",
        _DEEPRUOT,
        {"data/mouse_hematopoiesis.csv": "be4360cd67e76205501de63124379be5c82506748e018197a3fdb4dbb1c7ca2f"},
        _reader("samples"),
    ),
    "embryoid-body": DataSet(
        "human embryoid bodies at 5 times in days, in 5 dimensions",
        "Moon et al. 2019, sampled by Shen, Berlinghieri and Broderick 2024",
        "embryoid-body",
        "YunyiShen/SBIRR/77f2f661afae39553dad626960d8d185567ddfe5",
        {"Notebooks/data/eb_data.npy": "d15fc2070bde4dd2ae41d846fe765426457826dbb85607edfba93324779ea242"},
        _embryoid_body,
    ),
    "reprogramming": DataSet(
        "mouse fibroblasts being reprogrammed, on 3 days, with cell types",
        "Schiebinger et al. 2019, sampled by Klein et al. 2025",
        "reprogramming",
        "theislab/moscot/89a7936314da65b6773688cf791d28ff48daa676",
        {
            "tests/data/moscot_temporal_tests.h5ad": (
                "746a098fbf84e941e67e494bb4b61b741eff8945850e0056e6857cccd07f5885"
            )
        },
        _reader("day", labels="cell_type"),
    ),
    "endoderm": DataSet(
        "human stem cells becoming endoderm at 6 times in hours, in 100 transcription factors",
        "Chu et al. 2016, selected by Matsumoto et al. 2017",
        "endoderm",
        "hmatsu1226/SCODE/d481cd807b9b44e8148d540cdac15cbcae159478",
        {
            "data3/data.txt": "88504a2db6479ec66baf5051fdda9cb8a1a781d03a352b3df1268a140e6cad36",
            "data3/tf.txt": "4b3f41dad77f4d09e35e41484a96b87572597a492b789bcd43ad132a144c64a8",
            "data3/time.txt": "fc90b73fafa062fec479a499b6486725f9b2a4df58b3ed595c92824e88761d1f",
        },
        _endoderm,
    ),
    "larry-clones": DataSet(
        "barcoded mouse blood progenitors on 3 days, with cell types and clones",
        "Weinreb et al. 2020, sampled by Wang et al. 2022",
        "larry-clones",
        "AllonKleinLab/cospar/ca54cad8a9db9a72152ba8a8b6d67d57eace4acb",
        {
            "tests/data/test_adata_preprocessed.h5ad": (
                "3c9a5d728f402ff2b87cfecb3cd6639a7fa342fe3a7d44ad57ac526a5ef674af"
            )
        },
        _reader("time_info", labels="state_info", clones="X_clone"),
    ),
    "pancreas-velocity": DataSet(
        "one snapshot of the mouse pancreas, spliced and unspliced, with cell types",
        "Bastidas-Ponce et al. 2019, sampled by Atta, Sahoo and Fan 2022",
        "pancreas-velocity",
        "JEFworks-Lab/veloviz/80e12d498c54e3c3adfe3cffdc9f34af04d51041",
        {"data/pancreas.rda": "693ab462357559ed61be3775748d7ad18bdbff6a21745a0fb3d376994657febb"},
        _pancreas,
    ),
    "guo-embryo": DataSet(
        "qPCR of 48 genes in mouse embryos, labelled by stage and lineage",
        "Guo et al. 2010",
        "guo-embryo",
        "ManchesterBioinference/GrandPrix/2790cb01d6cc8a1bd5a62de642c09be3a56324c2",
        {"data/Guo/GuoTrainingData.csv": "ae558ac259c893bce45259a8c242ad466fff2dcb739f947f6a0067217b5d9153"},
        _labelled_table(0),
    ),
    "moignard-blood": DataSet(
        "qPCR cycles of 18 genes in mouse blood cells, labelled by level in the hierarchy",
        "Moignard et al. 2013",
        "moignard-blood",
        "CABSEL/CALISTA/af734bc422bbc00f7019e8f50a8460ec6540a4d9",
        {
            "CALISTA-MATLAB/EXAMPLES/MOIGNARD/"
            "2-MOIGNARD_NORM_CT_123stages_data_type_1_format_data_1_clusters_5.csv": (
                "90aa6f75280e4f37f729805e9c67152ce58c6d8f88f30a8a918f9fefcb4af203"
            )
        },
        _labelled_table(-1),
    ),
    "zebrafish-spatial": DataSet(
        "two sections of zebrafish embryos, at 5.25 and 10 hours, in 50 principal components",
        "Liu et al. 2022, prepared by Zhang et al. 2025",
        "zebrafish-spatial",
        "zhenyiizhang/CytoBridge-NeurIPS/db53686d95c8967418235e50a71e4e7fc5ea6403",
        {"data/zebrafish.csv": "2b1167c7664cf4950f1235d0c16f945f93e6de91eaae567fead96547c6722231"},
        _reader("samples", spatial=["x1", "x2"], time_map={0: 5.25, 1: 10}),
    ),
    "deepruot-simulation": DataSet(
        "a simulated gene circuit with growth, at 5 times",
        "Zhang, Li and Zhou 2025",
        "simulated",
        _DEEPRUOT,
        {"data/simulation_gene_data.csv": "d41e3bcd94ff55383264461f2eed048780dbea8faffb77011cff9b8dce231d10"},
        _reader("samples"),
    ),
    "stvcr-simulation": DataSet(
        "a simulated tissue in 6 slices, each turned by 8 degrees more",
        "Peng, Zhou and Li 2024",
        "simulated",
        "QiangweiPeng/stVCR/26aa79a63eba7a5e21726b1eb95bf6bb61cfe699",
        {
            "datasets/sim_data_rectangle/sim_data_rectangle.h5ad": (
                "85d69569e1675fe7fb5b83d4e6c05618c8ff8087299e799fd342ad2818b14726"
            )
        },
        _reader("time", embedding="X_input"),
    ),
}
