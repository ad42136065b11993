"""`tune`, `distance`, and the warnings about streams that are far from `solve`."""

import copy
import pickle
import warnings

import numpy as np
import pytest
import scipy.fft
from scipy.sparse.linalg import aslinearoperator

import pylca
from tests.support import activations, drifting, unsettled


@pytest.fixture(scope="module")
def sensing():
    """Random measurements of compressible signals, in ADC counts: Φ, and frames without offset."""
    rng = np.random.default_rng(5)
    matrix = rng.choice([-1, 1], (32, 64)) / 32**0.5
    Phi = matrix @ scipy.fft.idct(np.eye(64), axis=0, norm="ortho")
    return Phi, (rng.laplace(size=(400, 64)) * 400 / np.arange(1, 65) ** 1.5) @ Phi.T


def by_hand(codes, solved):
    return np.linalg.norm(codes - solved, axis=-1) / np.linalg.norm(solved, axis=-1)


@unsettled
@pytest.mark.parametrize("method", ["euler", "implicit"])
def test_distance_goes_on_from_the_states_and_leaves_them(sensing, dtype, method):
    Phi, Y = sensing
    net = pylca.LCA(Phi, 2, dtype=dtype)
    for stream in net.stream(4, method=method), net.stream(4, method=method).quantize(Y[:99]):
        stream.push(Y[20])
        before, found = pickle.dumps(stream), stream.distance(Y[:9])
        assert pickle.dumps(stream) == before
        assert pickle.loads(before).distance(Y[0]) == pytest.approx(found[0])
        np.testing.assert_allclose(found, by_hand(stream.run(Y[:9]), net.solve(Y[:9]).codes), 1e-4)
        assert stream.distance(Y[:0]).shape == (0,)


def test_distance_where_solve_has_no_code(sensing):
    Phi, Y = sensing
    found = pylca.LCA(Phi, 2).stream(2).distance([0 * Y[0], Y[0], 0 * Y[0]])
    assert found[0] == 0 < found[1] < found[2] == np.inf


@unsettled
@pytest.mark.parametrize("name", ["soft", "elastic-net", "scad", "mcp"])
def test_distance_of_a_pickle_without_its_network(sensing, name):
    Phi, Y = sensing
    fixed = pylca.LCA(Phi, 10, activations(64)[name]).stream(9).quantize(Y[:9])
    state, opened = fixed.__getstate__(), object.__new__(pylca.FixedStream)
    added = {"version", "problem", "method", "tuning"}
    opened.__setstate__({key: state[key] for key in state.keys() - added})
    np.testing.assert_allclose(opened.distance(Y[:9]), fixed.distance(Y[:9]), atol=0.002)


def test_a_tuned_stream_meets_tol_on_new_frames_and_can_be_stated_by_hand(sensing):
    Phi, Y = sensing
    net = pylca.LCA(Phi, 2, dtype=np.float32)
    stream, loose = net.tune(Y[:150]), net.tune(Y[:150], 0.2)
    assert stream.method == "implicit"
    assert loose.steps < stream.steps < 20
    assert not stream.states.any()
    assert stream.tuning.reached
    assert stream.tuning.distance <= stream.tuning.tol == 0.02
    assert loose.tuning.operations < stream.tuning.operations < stream.tuning.max_operations
    assert f"{stream.tuning.operations:,} operations" in repr(stream)
    assert pickle.loads(pickle.dumps(stream)).tuning == stream.tuning
    solved = net.solve(Y[150:]).codes
    for own in copy.copy(stream), stream.quantize(Y[:150]):
        assert np.median(by_hand(own.run(Y[150:]), solved)) < 0.02
    assert np.array_equal(net.stream(**stream.settings).run(Y), stream.run(Y))
    fewer = net.stream(**stream.settings | {"steps": stream.steps * 2 // 3})
    assert np.median(fewer.distance(Y)) > 0.02
    loose.quantize(Y[:150])  # what was asked for gives no warning


def test_it_picks_what_the_problem_needs(rng):
    Q = np.linalg.qr(rng.standard_normal((20, 20)))[0]
    stream = pylca.LCA(Q, 0.5).tune(rng.standard_normal((12, 20)))
    assert (stream.method, stream.steps) == ("euler", 1)

    Phi = pylca.dictionaries.gaussian(24, 50, seed=rng)
    slow = np.repeat(drifting(rng, Phi, 20), 5, axis=0)
    assert pylca.LCA(Phi, 0.02).tune(slow).settings["warm"]
    curved = pylca.LCA(Phi, 0.2, pylca.MCP(30)).tune(slow, 0.05)
    assert curved.method == "euler"
    assert np.median(curved.distance(slow)) <= 0.05


def test_complex_frames_and_an_operator(rng):
    Phi, Y = (rng.standard_normal((*shape, 2)) @ [1, 1j] for shape in ((9, 15), (12, 9)))
    for own in aslinearoperator(Phi), Phi.real:
        net = pylca.LCA(own, 3, dtype=np.complex128)
        assert np.median(by_hand(net.tune(Y).run(Y), net.solve(Y).codes)) <= 0.02


def test_silence_and_outliers_do_not_mislead_it(sensing):
    Phi, Y = sensing
    net, frames = pylca.LCA(Phi, 2), np.r_[np.zeros((100, 32)), Y[:30]]
    frames[103] *= 1e4
    assert np.median(net.tune(frames).distance(Y[:30])) <= 0.025
    with pytest.warns(pylca.ConvergenceWarning, match="far from solve's"):
        net.stream(20).quantize(np.delete(frames, 103, axis=0))


def test_a_tol_out_of_reach_gives_the_closest_stream(sensing):
    Phi, Y = sensing
    net = pylca.LCA(Phi, 2, dtype=np.float32)
    for tol, max_steps, close in (0.01, 3, 0.5), (1e-12, 10**6, 1e-4):
        with pytest.warns(pylca.ConvergenceWarning, match="out of reach") as caught:
            stream = net.tune(Y[:8], tol, max_steps=max_steps)
        assert [warning.filename for warning in caught] == [__file__]
        assert not stream.tuning.reached
        assert tol < stream.tuning.distance < close
        assert stream.steps <= max_steps


def test_what_tune_refuses(sensing):
    Phi, Y = sensing
    net = pylca.LCA(Phi, 2)
    failures = {
        "at least 2 frames on which a neuron fires": lambda: net.tune(np.r_[Y[:1], 0 * Y]),
        "frames has NaN or inf in row 0": lambda: net.tune(Y * np.nan),
        r"frames must have shape": lambda: net.tune(Y.T),
        "tol must be finite and above 0": lambda: net.tune(Y, 0),
        "max_steps must be at least 1": lambda: net.tune(Y, max_steps=0),
        "a stream needs lam": lambda: pylca.LCA(Phi, k=3).tune(Y),
    }
    for message, call in failures.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_quantize_warns_of_a_poor_stream_whose_residual_is_small(sensing):
    Phi, Y = sensing
    stream = pylca.LCA(Phi, 2).stream(20)
    stream.run(Y)
    assert stream.residual < 0.1
    with pytest.warns(pylca.ConvergenceWarning, match=r"median distance is \d.*LCA.tune") as caught:
        stream.quantize(Y)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("method", ["euler", "implicit"])
@pytest.mark.parametrize("offset", [0, 1024, 4096, 16_384, 2**23])
def test_an_offset_cannot_hide_the_error_of_quantising(sensing, method, offset):
    Phi, Y = sensing
    net, frames = pylca.LCA(Phi, 2), Y[:30] + 8 * offset * Phi[:, 0]
    # Euler steps keep moving the offset between codes, which then vary more than the signal.
    stream = net.stream(30, method=method, dt=0.9 * net.max_step if method == "euler" else None)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fixed = stream.quantize(frames)
    reported = any("subtract any offset" in str(warning.message) for warning in caught)
    errors = np.linalg.norm((fixed.run(frames) - stream.run(frames)) @ Phi.T, axis=1)
    error = np.median(errors / np.linalg.norm(Y[:30], axis=1))
    assert error < 0.02 or reported
    assert offset or not reported
