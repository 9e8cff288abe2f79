import hashlib
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import pytest

import trajbench as tb
from trajbench.io import datasets

SIZES = {
    "emt": (3133, 4),
    "haematopoiesis-2d": (10_998, 3),
    "embryoid-body": (1500, 5),
    "reprogramming": (250, 3),
    "endoderm": (758, 6),
    "larry-clones": (781, 3),
    "pancreas-velocity": (739, 0),
    "guo-embryo": (437, 0),
    "moignard-blood": (597, 0),
    "zebrafish-spatial": (1599, 2),
    "deepruot-simulation": (3031, 5),
    "stvcr-simulation": (9858, 6),
}


@pytest.mark.usefixtures("public_data")
@pytest.mark.parametrize("name", datasets.DATA_SETS)
def test_each_has_its_published_cells_and_times(name):
    data = tb.dataset(name)
    assert (len(data.x), len(data.times)) == SIZES[name]


def test_a_download_is_checked_and_kept_and_a_changed_file_is_never_replaced(tmp_path, monkeypatch):
    content = b"samples,x1\n0,0.5\n1,1.5\n"
    (served := tmp_path / "served" / "emt.csv").parent.mkdir()
    entry = replace(
        datasets.DATA_SETS["emt"], repository="served", files={"emt.csv": hashlib.sha256(content).hexdigest()}
    )
    monkeypatch.setitem(datasets.DATA_SETS, "emt", entry)
    monkeypatch.setenv("TRAJBENCH_DATA", str(tmp_path / "kept"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(datasets, "ARCHIVE", f"http://127.0.0.1:{server.server_port}")
        served.write_bytes(b"something else")
        with pytest.raises(tb.TrajbenchError, match="Cannot fetch"):
            tb.dataset("emt")
        served.write_bytes(content)
        tb.dataset("emt")
        server.shutdown()
    assert tb.dataset("emt").x.tolist() == [[0.5], [1.5]]
    (kept := tmp_path / "kept" / "emt" / "emt.csv").write_text("my own notes")
    with pytest.raises(tb.InputError, match="differs from the published file"):
        tb.dataset("emt")
    assert kept.read_text() == "my own notes"
