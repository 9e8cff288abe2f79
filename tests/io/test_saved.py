import json
import pickle
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import trajbench as tb
from trajbench.core import registry
from trajbench.fits.dynamics import DYNAMICS_OUTPUTS, Dynamics
from trajbench.fits.fit import Solution
from trajbench.io.saved import KINDS
from trajbench.testing.examples import answers, example

STORED = Path(__file__).parents[1] / "stored" / "fits-1"


@pytest.mark.parametrize("path", sorted(STORED.glob("*.npz")), ids=lambda path: path.stem)
def test_a_fit_of_format_1_gives_the_answers_that_it_gave(path):
    assert_same(answers(tb.load(path.with_suffix(".fit"))), dict(np.load(path)))


def test_the_stored_fits_hold_every_kind_that_is_written():
    contents = [json.loads(np.load(path)["contents"].tobytes()) for path in STORED.glob("*.fit")]
    assert set(KINDS) - {kind for stored in contents for kind, _ in stored["objects"]} == {
        "paths"
    }  # an outside command's


def smoke(name, **settings):
    return tb.estimator(name, **settings).with_preset("smoke").fit(*example(), rng=0)


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol=1e-3, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("name", registry.built_in_names())
def test_a_loaded_fit_gives_every_answer(name, tmp_path, monkeypatch):
    fit = smoke(name)
    fit.save(tmp_path / "a")
    with monkeypatch.context() as patch:
        for function in ("load", "loads", "Unpickler"):
            patch.delattr(pickle, function)
        loaded = tb.load(tmp_path / "a")
    loaded.save(tmp_path / "b")
    again = tb.load(tmp_path / "b")
    assert_same(answers(again), answers(fit))
    for fact in ("name", "offers", "sigma", "velocity_kind", "diagnostics"):
        assert getattr(again, fact) == getattr(fit, fact)
    assert again.priors.given == fit.priors.given
    if "topology" in fit.offers:
        assert again.topology() == fit.topology()
    if "fates" in fit.offers:
        assert again.fates(by_descendants=True).equals(fit.fates(by_descendants=True))


@pytest.mark.parametrize(
    ("name", "settings"),
    [("trajectorynet", {"growth": True}), ("nlsb", {"learn_noise": True}), ("udsb", {}), ("tigon", {})],
)
def test_networks_that_have_moved_from_their_start_are_kept(name, settings, tmp_path):
    fit = smoke(name, learning_rate=0.02, patience=3, **settings)
    fit.save(tmp_path / "fit")
    assert np.abs(fit.velocity()).max() > 0.01
    assert_same(answers(tb.load(tmp_path / "fit")), answers(fit))


def test_outputs_with_names_and_numbers_of_states_are_kept(tmp_path):
    for name in ("celldancer", "mutrans"):
        smoke(name).save(tmp_path / name)
    fit, loaded = smoke("celldancer"), tb.load(tmp_path / "celldancer")
    np.testing.assert_array_equal(loaded.cell_parameters("beta"), fit.cell_parameters("beta"))
    np.testing.assert_allclose(loaded.macrostates(2).coarse, fit.macrostates(2).coarse)
    ends = list((fit := smoke("mutrans")).macrostates().cells)[:2]
    assert tb.load(tmp_path / "mutrans").transition_paths(*ends).paths == fit.transition_paths(*ends).paths


def test_the_data_and_its_preprocessing_are_kept(tmp_path):
    data = tb.simulate("bifurcation-counts", rng=0, n_times=3, n_cells=200, n_genes=300).data
    data = data.replace(x=None, cell_names=[f"é {k}" for k in range(600)], source="=1+1")
    fit = tb.estimator("entropic-ot").fit(data)
    fit.save(tmp_path / "new folder" / "fit")
    loaded = tb.load(tmp_path / "new folder" / "fit")
    assert (loaded.data.preprocessing, loaded.data.source) == (data.preprocessing, "=1+1")
    assert not loaded.data.x_is_given
    assert (loaded.data.counts != data.counts).nnz == 0
    assert loaded.drivers().equals(fit.drivers())
    np.testing.assert_array_equal(loaded.to_anndata().obsm["X_pca"], data.x)


def test_a_file_is_replaced_only_when_asked_and_never_by_half_a_fit(tmp_path, monkeypatch):
    (path := tmp_path / "fit").write_text("mine")
    fit = smoke("exact-ot")
    with pytest.raises(tb.InputError, match="overwrite=True"):
        fit.save(path)
    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", lambda file, **_: file.write(b"half") / 0)
        with pytest.raises(ZeroDivisionError):
            fit.save(path, overwrite=True)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("fit", "mine")]
    fit.save(path, overwrite=True)
    assert tb.load(path).name == "exact-ot"


@dataclass(frozen=True, kw_only=True)
class Decay(tb.Estimator):
    name, family, outputs = "decay", "mine", DYNAMICS_OUTPUTS

    def solve(self, data, priors, rng):
        return Solution([Dynamics(data, priors, lambda x, t: -x, rng=rng)])


def test_a_function_of_the_users_is_refused_with_the_way_to_save_the_rest(tmp_path):
    fit, lost = Decay().fit(*example()), ["coupling", "drift", "field", "marginal", "mass", "paths"]
    with pytest.raises(tb.InputError, match="class function") as refusal:
        fit.save(tmp_path / "fit")
    assert f"without={lost}" in str(refusal.value)
    assert not any(tmp_path.iterdir())
    fit.save(tmp_path / "fit", without=lost)
    loaded = tb.load(tmp_path / "fit")
    np.testing.assert_array_equal(loaded.velocity(), fit.velocity())
    with pytest.raises(tb.NotOffered):
        loaded.mass(2)


def rewritten(path, old, new):
    arrays = dict(np.load(path))
    text = arrays["contents"].tobytes()
    assert old in text
    with path.open("wb") as file:
        np.savez(file, **arrays | {"contents": np.frombuffer(text.replace(old, new), np.uint8)})
    return path


def test_other_files_get_one_clear_line(tmp_path):
    smoke("ot-cfm").save(path := tmp_path / "fit")
    whole = path.read_bytes()
    middle = len(whole) // 2
    flipped = (
        whole[:middle] + bytes(255 - byte for byte in whole[middle : middle + 400]) + whole[middle + 400 :]
    )
    for content in (b"", b"text", whole[:middle], flipped, pickle.dumps([1])):
        path.write_bytes(content)
        with pytest.raises(tb.InputError, match="damaged, or was not written by"):
            tb.load(path)
    for old, new, message in (
        (b'"format_version": 1', b'"format_version": 2', "format version 2"),
        (b'["frame"', b'["os:system"', "damaged"),
        (b"addmm.default", b"from_file.default", "may not use the operator"),
    ):
        path.write_bytes(whole)
        with pytest.raises(tb.InputError, match=message):
            tb.load(rewritten(path, old, new)).drift(np.zeros((1, 3)))
    with pytest.raises(tb.InputError, match="no file"):
        tb.load(tmp_path / "absent")
