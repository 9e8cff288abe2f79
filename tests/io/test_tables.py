import numpy as np
import pytest

import trajbench as tb

CLEAN = "time,a,b\n0,0.5,-1.25\n0,1.5,2.0\n2.5,1234.5,1e-3\n10,4.0,0.125\n"
X, TIME = [[0.5, -1.25], [1.5, 2], [1234.5, 1e-3], [4, 0.125]], [0, 0, 2.5, 10]
LINES = CLEAN.splitlines()
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def with_column(heading, entries, first=True):
    pairs = zip([heading, *entries], LINES, strict=True)
    return "\n".join(f"{new},{line}" if first else f"{line},{new}" for new, line in pairs)


SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "aligned with spaces": CLEAN.replace(",", "   "),
    "padded": CLEAN.replace(",", " , "),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": '"' + EUROPEAN.strip().replace(";", '","').replace("\n", '"\n"') + '"',
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "title": "My cells, by time\n\n" + CLEAN,
    "padded title": "Time,,\n" + CLEAN,
    "separator hint": "sep=;\n" + EUROPEAN,
    "capitals": CLEAN.replace("time", " TIME "),
    "unnamed index": with_column("", "0123"),
    "index from pandas": with_column("Unnamed: 0", "0123"),
    "row names from R": with_column("", "1234").removeprefix(","),
    "ids": with_column("Cell ID", ["17", "3", "99", "4"]),
    "cell types": with_column("kind", ["stem", '"b, late"', "", "1"], first=False),
    "clusters": with_column("leiden", "0011", first=False),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("\n", ",\n").replace("b,", "b"),
    "times with a unit": CLEAN.replace("\n", "\nD").removesuffix("D"),
    "typeset minus": CLEAN.replace(",-", ",\N{MINUS SIGN}"),
    "everything": "\ufeffExport\r\n\r\n"
    + with_column("", "0123").replace(",", ";").replace(".", ",").title(),
}
REFUSED = {
    "Line 3 has no value in column 'b'": CLEAN.replace("2.0", ""),
    "Line 5 has no value in column 'b'": "title\n\n" + CLEAN.replace(",2.0", ""),
    "Line 3 has 'oops'.* in column 'a'": CLEAN.replace("1.5", "oops"),
    "Line 3 has 'inf'": CLEAN.replace("1.5", "inf"),
    "Line 5 has no time": CLEAN.replace("10,", ","),
    "Line 4 has '1,234.5'": CLEAN.replace("1234.5", '"1,234.5"'),
    "Line 2 has '0.5%'": with_column("c", ["0.5%"] * 4),
    "could mark decimals or thousands": "time;a\n0;1,500\n1;2,250\n",
    "'code' holds only whole numbers": with_column("code", "7339"),
    "Did you mean 'times'": CLEAN.replace("time", "times"),
    "2 columns named 'time'": with_column("time", "0123"),
    "Line 2 has no value in column ''": CLEAN.replace("2.0", "2.0,7.5"),
    "Line 6 is a summary": with_column("cell", "wxyz") + "\nTotal,12.5,1240.5,0.876",
    "Add a header row": CLEAN.partition("\n")[2],
    "a header and no rows": LINES[0],
    "It is empty": "",
    "Cannot read 'late'": CLEAN.replace("10,", "late,"),
}


def read(tmp_path, text, **options):
    path = tmp_path / "cells.csv"
    path.write_bytes(text.encode())
    return tb.read(path, "time", **options)


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_ordinary_ways_of_saving_give_the_same_cells(tmp_path, text):
    data = read(tmp_path, text)
    assert (data.x.tolist(), data.time.tolist()) == (X, TIME)


@pytest.mark.parametrize(("message", "text"), REFUSED.items(), ids=REFUSED)
def test_doubtful_files_are_refused_with_the_cause(tmp_path, message, text):
    with pytest.raises(tb.InputError, match=f"cells.csv: .*{message}"):
        read(tmp_path, text)


def test_features_and_labels_by_name(tmp_path):
    data = read(tmp_path, with_column("code", "7339"), features=["B", "code"], labels="a")
    assert data.x.tolist() == [[-1.25, 7], [2, 3], [1e-3, 3], [0.125, 9]]
    assert data.labels[0] == "0.5"


@pytest.mark.parametrize("ending", ["", "\n", "\n\n,,,\n"])
@pytest.mark.parametrize(
    "names",
    [list("0121"), ["1.1", "1.10", "2", "1.1"], ["007", "7", "1E5", "7"], [str(2**53 + k) for k in range(4)]],
)
def test_labels_and_clones_that_look_like_numbers_stay_as_written(tmp_path, names, ending):
    data = read(tmp_path, with_column("group", names) + ending, labels="group", clones="GROUP")
    assert (data.labels.tolist(), data.clones.tolist(), data.x.tolist()) == (names, names, X)


def test_a_cell_without_a_clone_does_not_rename_the_others(tmp_path):
    data = read(tmp_path, with_column("group", ["4", "", "NA", "12"]), clones="group")
    assert data.clones.tolist() == ["4", "", "", "12"]


def test_a_second_table_keeps_names_as_written_and_may_have_times_as_labels(tmp_path):
    names = ["007", "7", "1.1", "1.10"]
    about = tmp_path / "about.csv"
    about.write_text("clone;id;time\n01;1.10;10\n\n1;1.1;2,5\n2;7;0\n;007;0\n")
    data = read(tmp_path, with_column("", names), cells=about, clones="clone", labels="time")
    assert (data.cell_names.tolist(), data.clones.tolist()) == (names, ["", "2", "1", "01"])
    assert data.time.tolist() == TIME


def test_unused_columns_are_reported(tmp_path):
    assert "not used as features: 'leiden'" in read(tmp_path, SAME["clusters"]).source


def test_a_wide_table_is_genes(tmp_path):
    counts = np.random.default_rng(0).poisson(3, (12, 60))
    lines = [["time", *(f"g{k}" for k in range(60))], *([k % 3, *row] for k, row in enumerate(counts))]
    data = read(tmp_path, "\n".join(",".join(map(str, line)) for line in lines))
    assert np.array_equal(data.counts, counts)
    assert data.x.shape == (12, 11)


def test_files_that_cannot_be_tables(tmp_path):
    (tmp_path / "a.csv").write_bytes(CLEAN.encode("utf-16"))
    (tmp_path / "a.xlsx").touch()
    for name, message in [("a.csv", "not UTF-8"), ("a.xlsx", "must end in"), ("b.csv", "no such file")]:
        with pytest.raises(tb.InputError, match=message):
            tb.read(tmp_path / name, "time")
