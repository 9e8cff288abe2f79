"""Loom, Cell Ranger, several files, and names that join them."""

import gzip

import anndata
import h5py
import loompy
import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse

import trajbench as tb

RNG = np.random.default_rng(0)
COUNTS, UNSPLICED = RNG.poisson(2, (2, 12, 60)).astype(np.float32)
BARCODES = ["".join(RNG.choice(list("ACGT"), 10)) for _ in range(12)]
CELLS, GENES = [f"{code}-1" for code in BARCODES], [f"g{k}" for k in range(60)]
DAYS, SHUFFLE = np.repeat([0, 2, 10], 4), RNG.permutation(12)


def h5ad(path, rows=slice(None), columns=slice(None), **parts):
    frames = pd.DataFrame(index=np.array(CELLS)[rows]), pd.DataFrame(index=np.array(GENES)[columns])
    anndata.AnnData(COUNTS[rows][:, columns], *frames, **parts).write_h5ad(path)
    return path


def loom(path, names, rows=SHUFFLE, genes=slice(None, None, -1)):
    layers = {"": COUNTS, "spliced": COUNTS, "unspliced": UNSPLICED}
    layers = {name: layer[rows][:, genes].T for name, layer in layers.items()}
    loompy.create(str(path), layers, {"Gene": np.array(GENES)[genes]}, {"CellID": np.array(names)[rows]})
    return path


def about(path, names=CELLS, rows=SHUFFLE, **style):
    pd.DataFrame({"Day": DAYS, "barcode": names, "type": list("abc") * 4}).iloc[rows].to_csv(
        path, index=False, **style
    )
    return path


def ten_x(folder, prefix="", ending=""):
    """With an antibody, which is not a gene."""
    folder.mkdir()
    opener = gzip.open if ending else open
    with opener(folder / f"{prefix}matrix.mtx{ending}", "wb") as file:
        io.mmwrite(file, sparse.coo_array(np.vstack([COUNTS.T, np.full(12, 900)]).astype(int)))
    features = [*(f"id\t{gene}\tGene Expression" for gene in GENES), "id\tCD3\tAntibody Capture"]
    for name, lines in {"barcodes": CELLS, "features": features}.items():
        with opener(folder / f"{prefix}{name}.tsv{ending}", "wt") as file:
            file.write("\n".join(lines))
    return folder


def table(path, transposed=False, **style):
    frame = pd.DataFrame(COUNTS.astype(int), CELLS, GENES)
    (frame.T if transposed else frame).to_csv(path, **style)
    return path


FORMS = {
    "h5ad": lambda folder: h5ad(folder / "a.h5ad"),
    "loom": lambda folder: loom(folder / "a.loom", CELLS, slice(None), slice(None)),
    "10x": lambda folder: ten_x(folder / "a"),
    "10x from GEO": lambda folder: ten_x(folder / "a", "GSM1_", ".gz") / "GSM1_matrix.mtx.gz",
    "table": lambda folder: table(folder / "a.csv"),
    "genes in rows": lambda folder: table(folder / "a.tsv.gz", True, sep="\t"),
    "genes in rows, from R": lambda folder: table(folder / "a.txt", True, sep=" ", index_label=False),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_cells_with_times_from_a_second_table(form, tmp_path):
    data = tb.read(FORMS[form](tmp_path), "day", labels="TYPE", cells=about(tmp_path / "about.csv", sep=";"))
    assert np.array_equal(sparse.csr_array(data.counts).toarray(), COUNTS)
    assert (data.time.tolist(), data.labels.tolist()) == (DAYS.tolist(), list("abc") * 4)
    assert (data.cell_names.tolist(), data.gene_names.tolist()) == (CELLS, GENES)


def test_a_second_table_may_have_decimal_commas_and_rs_spelling_of_names(tmp_path):
    lines = [
        f"{name.replace('-', '.')};{day + 0.5}".replace(".5", ",5")
        for name, day in zip(CELLS, DAYS, strict=True)
    ]
    (path := tmp_path / "about.csv").write_text("\n".join(["Experiment 3", "cell;day", *lines]))
    assert tb.read(h5ad(tmp_path / "a.h5ad"), "day", cells=path).time.tolist() == (DAYS + 0.5).tolist()


def test_cells_are_never_matched_by_position_or_dropped_unasked(tmp_path):
    cells, strangers = h5ad(tmp_path / "a.h5ad"), about(tmp_path / "b.csv", [f"c{k}" for k in range(12)])
    with pytest.raises(tb.InputError, match=r"12 of its 12 cells are not in b\.csv"):
        tb.read(cells, "day", cells=strangers, drop_unmatched=True)
    with pytest.raises(tb.InputError, match="Neither its first column nor its header"):
        tb.read(table(tmp_path / "a.csv"), "day", cells=strangers)
    some = about(tmp_path / "some.csv", rows=SHUFFLE[SHUFFLE > 2])
    with pytest.raises(tb.InputError, match=r"3 of its 12 cells are not in some\.csv.*drop_unmatched"):
        tb.read(cells, "day", cells=some)
    kept = tb.read(cells, "day", cells=some, drop_unmatched=True)
    assert np.array_equal(kept.counts, COUNTS[3:])
    assert kept.time.tolist() == DAYS[3:].tolist()
    assert "3 of its 12 cells are not in some.csv, and were left out" in kept.source


def test_row_numbers_are_not_names(tmp_path):
    pd.DataFrame({"cell": CELLS, "pc1": DAYS + 0.5}).to_csv(tmp_path / "a.csv")
    pd.DataFrame({"cell": np.array(CELLS)[SHUFFLE], "day": DAYS[SHUFFLE]}).to_csv(tmp_path / "b.csv")
    assert tb.read(tmp_path / "a.csv", "day", cells=tmp_path / "b.csv").time.tolist() == DAYS.tolist()
    with pytest.raises(tb.InputError, match="12 of its 12 cells are not in"):
        tb.read(anndata.AnnData(COUNTS), "day", cells=tmp_path / "b.csv")


def test_splicing_is_joined_by_barcode_and_by_gene(tmp_path):
    layers = loom(tmp_path / "a.loom", [f"s1:{code}x" for code in BARCODES], genes=slice(57, None, -1))
    data = tb.read(h5ad(tmp_path / "a.h5ad", slice(10)), splicing=layers)
    assert np.array_equal(data.unspliced.toarray(), (UNSPLICED * (np.arange(60) < 58))[:10])
    assert "58 of the 60 genes; 2 of its cells are unmatched" in data.source
    twice = loom(tmp_path / "b.loom", [f"s{k}:{BARCODES[k % 10]}x" for k in range(12)])
    with pytest.raises(tb.InputError, match="2 cells have names that are ambiguous"):
        tb.read(tmp_path / "a.h5ad", splicing=twice)


def test_a_file_for_each_time_is_joined_by_gene(tmp_path):
    files = {"D10": h5ad(tmp_path / "b.h5ad", columns=slice(58, None, -1)), "D2": h5ad(tmp_path / "a.h5ad")}
    data = tb.read(files)
    assert data.time.tolist() == [10] * 12 + [2] * 12
    assert np.array_equal(data.counts, np.tile(COUNTS[:, [GENES.index(g) for g in data.gene_names]], (2, 1)))
    assert len(set(data.cell_names)) == 24
    assert "1 genes are not in every file" in data.source


def test_coordinates_for_each_time_must_all_be_there(tmp_path):
    for name, text in {"a": "x,y\n0.5,1.5\n", "b": "Y,X\n3.5,2.5\n", "c": "x,z\n0.5,1.5\n"}.items():
        (tmp_path / f"{name}.csv").write_text(text)
    assert tb.read({0: tmp_path / "a.csv", 1: tmp_path / "b.csv"}).x.tolist() == [[0.5, 1.5], [2.5, 3.5]]
    with pytest.raises(tb.InputError, match="different features"):
        tb.read({0: tmp_path / "a.csv", 1: tmp_path / "c.csv"})


def test_a_file_larger_than_memory_gives_its_embedding(tmp_path):
    path = h5ad(tmp_path / "a.h5ad", obsm={"X_pca": COUNTS[:, :3]})
    with h5py.File(path, "a") as file:
        del file["X"]
        file.create_dataset("X", (12, 10**12), np.float32, chunks=(1, 1000))
    assert np.array_equal(tb.read(path, embedding="X_pca").x, COUNTS[:, :3])
    with pytest.raises(tb.InputError, match=r"needs [\d.]+ GB.*Name an embedding"):
        tb.read(path)


def test_layers_positions_and_velocities_by_name_leave_the_input_as_it_was(tmp_path):
    keys = {"X_pca": COUNTS[:, :3], "velocity_pca": UNSPLICED[:, :3], "xy": COUNTS[:, 5:7]}
    path = h5ad(tmp_path / "a.h5ad", obsm=keys, layers={"mature": COUNTS, "nascent": UNSPLICED})
    adata, names = (
        anndata.read_h5ad(path),
        {"embedding": "x_pca", "velocity": "velocity_pca", "spatial": "XY"},
    )
    data = tb.read(
        adata,
        "day",
        layer="nascent",
        splicing_layers=["mature", "nascent"],
        cells=about(tmp_path / "b.csv"),
        **names,
    )
    found = data.counts, data.unspliced, data.velocity, data.spatial
    assert all(
        map(np.array_equal, found, (UNSPLICED, UNSPLICED, keys["velocity_pca"], keys["xy"]), strict=True)
    )
    assert (list(adata.obs), set(adata.layers)) == ([], {None, "mature", "nascent"})


def test_a_tables_positions_are_not_features(tmp_path):
    (path := tmp_path / "a.csv").write_text("t;Row;Col;pc1\n0;1,5;2;0,5\n1;3;4;0,25\n")
    data = tb.read(path, "t", spatial=["row", "col"])
    assert (data.spatial.tolist(), data.x.tolist()) == ([[1.5, 2], [3, 4]], [[0.5], [0.25]])


@pytest.mark.parametrize("name", ["a.loom", "a.h5", "a.csv.gz", "matrix.mtx"])
def test_text_under_another_ending_gives_one_line(name, tmp_path):
    (tmp_path / name).write_text("time,x\n0,1\n")
    with pytest.raises(tb.InputError, match=f"^[^\n]*{name}: [^\n]*$"):
        tb.read(tmp_path / name)


@pytest.mark.parametrize(
    ("folder", "file", "total"),
    [
        ("10x-v1-mtx", "filtered_gene_bc_matrices_h5.h5", 12),
        ("10x-v3-mtx", "filtered_feature_bc_matrix.h5", 23_866),
    ],
)
def test_cell_rangers_folder_and_file_agree(public_data, folder, file, total):
    one, other = (tb.read(public_data / "formats" / name) for name in (folder, file))
    assert (one.counts.nnz, (one.counts != other.counts).nnz) == (total, 0)
    assert (one.gene_names.tolist(), one.cell_names.tolist()) == (
        other.gene_names.tolist(),
        other.cell_names.tolist(),
    )


def test_a_loom_files_attributes_and_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr("trajbench.io.formats._BLOCK", 1)
    rng = np.random.default_rng(0)
    counts, places = rng.poisson(1.0, (60, 150)), rng.random((150, 2))
    columns = {"type": np.resize(["β cell", "T&notch"], 150), "day": np.arange(150) % 3, "spatial": places}
    loompy.create(str(path := tmp_path / "a.loom"), counts, {"Gene": np.array(GENES)}, columns)
    with h5py.File(path, "a") as file:
        file["col_attrs/old"] = np.array([b"&#946; cell"] * 150)
    assert set(tb.read(path, labels="old").labels) == {"β cell"}
    data = tb.read(path, "day", labels="type")
    assert np.array_equal(data.counts.toarray(), counts.T)
    assert np.array_equal(data.spatial, places)
    assert (data.labels.tolist(), data.time.tolist()) == (columns["type"].tolist(), columns["day"].tolist())
    with pytest.raises(tb.InputError, match="layer") as caught:
        tb.read(path, layer="none")
    assert "None" not in str(caught.value)


@pytest.mark.parametrize(("name", "shape"), [("test.loom", (200, 20)), ("L1_DRG_20_example.loom", (20, 20))])
def test_loom_files_from_python_and_from_r(public_data, name, shape):
    assert tb.read(public_data / "formats" / name).x.shape == shape


def test_priors_by_name():
    x, labels = np.array([0, 1, 5, 2.2, 8, 9]), ["stem"] * 4 + ["red", "white"]
    data = tb.Snapshots(x, [0, 0, 0, 1, 1, 1], labels=labels, cell_names=list("abcdef"))
    priors = tb.Priors.named(data, "stem", {"blood": ["red", "white"], "still": "d"}, sigma=2.0)
    assert (priors.root, priors.sigma) == (1, 2)
    assert {name: rows.tolist() for name, rows in priors.terminal.items()} == {"blood": [4, 5], "still": [3]}
    with pytest.raises(tb.InputError, match="Did you mean 'white'"):
        tb.Priors.named(data, terminal=["red", "whte"])
