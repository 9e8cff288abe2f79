import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import trajbench as tb

X = np.arange(8.0).reshape(4, 2)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["0", "2", "10", "21"], [0, 2, 10, 21]),
        (["D0", "D2", "D10", "d2"], [0, 2, 10, 2]),
        (["day 0", "Day_2", " day 10 ", "D3"], [0, 2, 10, 3]),
        (["E9.5", "E10.5", "E9.5", "E11"], [9.5, 10.5, 9.5, 11]),
        (["0", "12h", "36 hours", "1.5hr"], [0, 12, 36, 1.5]),
        (["-2", "1e1", "0", "-0.5"], [-2, 10, 0, -0.5]),
        (["-2h", "0h", "2h", "4h"], [-2, 0, 2, 4]),
        (pd.Categorical(["10", "2", "0", "21"]), [10, 2, 0, 21]),
    ],
)
def test_times_as_text(labels, expected):
    assert tb.Snapshots(X, labels).time.tolist() == expected


@pytest.mark.parametrize(
    "labels",
    [
        ["early", "mid", "late", "late"],
        ["0", "2", "iPSC", "4"],
        ["12h", "2d", "12h", "2d"],
        ["12h", "2", "12h", "2"],
        ["D-2", "D0", "D2", "D2"],
        ["0", None, "2", "2"],
        ["2024-01-02", "2024-01-03", "2024-01-03", "2024-01-05"],
    ],
)
def test_unclear_times_are_listed_with_the_remedy(labels):
    with pytest.raises(tb.InputError, match="time_map") as error:
        tb.Snapshots(X, labels)
    assert repr(labels[0]) in str(error.value)


def test_a_time_map_covers_some_or_all_labels():
    assert tb.Snapshots(X, ["0", "2", "ipsc", "4"], time_map={"iPSC": 9}).time.tolist() == [0, 2, 9, 4]
    assert tb.Snapshots(X, [0.0, 1.0, 1.0, 2.0], time_map={0: 0, "1": 8, 2: 24}).time.tolist() == [
        0,
        8,
        8,
        24,
    ]


@pytest.mark.parametrize("container", [np.array, sparse.csr_matrix, sparse.csc_array])
@pytest.mark.parametrize("name", ["x", "counts"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_number_is_located(container, name, value):
    x = X.copy()
    x[2, 1] = value
    with pytest.raises(tb.InputError, match=f"{name} has {value} at row 2, column 1"):
        tb.Snapshots(**{name: container(x)})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs x"),
        ({"x": X, "time": [0, 1]}, "time has 2 rows, but there are 4"),
        ({"x": X, "time": [0, 1, np.nan, 2]}, "time has nan at row 2"),
        ({"x": [["a", "b"]]}, "real numbers"),
        ({"x": X * 1j}, "real numbers"),
        ({"x": np.ma.masked_equal(X, 3)}, "nan at row 1, column 1"),
        ({"x": np.empty((0, 2))}, "non-empty"),
        ({"spliced": X, "unspliced": X[:, :1]}, "genes differ"),
        ({"x": X, "spatial": X[:, :1]}, "2 or 3 columns"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(tb.InputError, match=message):
        tb.Snapshots(**arguments)


def test_the_callers_arrays_stay_their_own():
    x = X.copy()
    data = tb.Snapshots(x, [0, 0, 1, 1])
    x[0] = -1
    assert data.x[0, 0] == 0
    with pytest.raises(ValueError, match="read-only"):
        data.x[0] = 1


def test_data_and_priors_are_subset_together():
    data = tb.Snapshots(X, [1, 0, 1, 0], labels=list("abcd"))
    priors = tb.Priors(root=1, terminal={"p": [0], "q": [False, False, True, False]}, growth=[0, 1, 2, 3])
    rows = [3, 2, 1]
    part, known = data.subset(rows), priors.subset(rows, len(data))
    assert part.labels[known.root] == "b"
    assert {name: part.labels[r].tolist() for name, r in known.terminal.items()} == {"q": ["c"]}
    assert known.growth.tolist() == rows
    assert [cloud[:, 0].tolist() for cloud in part.clouds] == [[6, 2], [4]]
