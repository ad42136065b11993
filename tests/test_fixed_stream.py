import pickle
from dataclasses import replace

import numpy as np
import pytest

import pylca
from pylca._stream.fixed import FixedStream, memory_of
from tests.support import activations, assert_close, drifting, uneven, unsettled

pytestmark = [pytest.mark.usefixtures("isa"), unsettled]


@pytest.fixture
def recording(rng):
    Phi = pylca.dictionaries.gaussian(31, 70, seed=rng, dtype=np.float32)
    return Phi, drifting(rng, Phi, 60), drifting(rng, Phi, 60)


def assert_within_one_percent(stream, calibration, held_out):
    fixed, codes = stream.quantize(calibration), stream.run(held_out)
    assert codes.any()
    assert np.abs(fixed.run(held_out) - codes).max() < 0.01 * np.abs(codes).max()
    assert fixed.saturations == 0
    assert np.abs(fixed.states - stream.states).max() < 0.01 * np.abs(stream.states).max()
    assert fixed.residual == pytest.approx(stream.residual, abs=0.01)


@pytest.mark.parametrize("name", ["soft", "elastic-net", "scad", "mcp"])
@pytest.mark.parametrize("limit", [None, 0], ids=["gram", "no-gram"])
def test_held_out_frames(recording, rng, name, nonneg, limit):
    (Phi, *frames), kind = recording, activations(70)[name]
    for lam, options in (0.1, {}), (uneven(rng, 0.1, kind, 70), {"lam_start": 0.5, "warm": False}):
        net = pylca.LCA(Phi, lam, kind, nonneg=nonneg, gram_limit=limit)
        assert_within_one_percent(net.stream(20, **options), *frames)


@pytest.mark.parametrize(("rate", "steps"), [(1e-3, 100), (1e-5, 2000)])
def test_small_steps_do_not_stall(recording, rate, steps):
    Phi, *frames = recording
    assert_within_one_percent(pylca.LCA(Phi, 0.02).stream(steps, dt=rate), *frames)


@pytest.mark.parametrize(("of_atoms", "of_frames"), [(1, 1e-15), (1, 1e15), (30, 1), (1e-3, 1)])
def test_any_scale(recording, dtype, of_atoms, of_frames):
    Phi, *frames = recording
    net = pylca.LCA(Phi * of_atoms, 0.05 * of_atoms * of_frames, dtype=dtype)
    assert_within_one_percent(net.stream(50), *(Y * of_frames for Y in frames))


def in_python_integers(tables, frames):
    """The soft-threshold stream in unbounded integers, which cannot wrap around."""

    def gain(pair, x):
        return (x * pair[0] + (1 << pair[1] >> 1)) >> pair[1]

    def fire(u):
        excess = np.maximum(abs(u) - int(tables.lam[0, 0]), 0)
        code = np.minimum(gain((1, tables.code_shift), excess), 32767)
        return np.sign(u) * code, u - np.sign(u) * np.minimum(excess, 32767 << tables.code_shift)

    atoms, gram = tables.atoms.astype(object), tables.gram.astype(object)
    u, codes, limit = np.zeros(len(atoms), object), [], 2 ** (44 if tables.wide_states else 31) - 1
    for frame in frames.astype(object):
        for _ in range(tables.steps):
            code, leak = fire(u)
            u = u + gain(tables.drive, atoms @ frame) - gain(tables.leak, leak)
            u = np.clip(u - gain(tables.inhibition, code @ gram), -limit, limit)
        codes.append(fire(u)[0])
    return u, np.array(codes)


@pytest.mark.parametrize(("dt", "lam", "width"), [(0.2, 0.1, np.int32), (1e-4, 0.001, np.int64)])
def test_states_are_as_wide_as_the_step_needs(recording, dt, lam, width):
    Phi, calibration, _ = recording
    fixed = pylca.LCA(Phi, lam).stream(20, dt=dt).quantize(calibration)
    assert memory_of(fixed)["states"].dtype == width
    frames = np.rint(calibration[:5] / fixed.frame_scale).astype(int)
    states, codes = in_python_integers(fixed._inner, frames)
    assert np.array_equal(fixed.run_integers(frames), codes)
    assert np.array_equal(pickle.loads(pickle.dumps(fixed)).integer_states, states)
    assert codes.any()


def test_narrow_states_saturate_at_their_own_limit(recording):
    Phi, calibration, _ = recording
    fixed = pylca.LCA(Phi, 0.1).stream(3).quantize(calibration)
    tables = replace(fixed._inner, drive=(2**16, 0))
    frames = np.where(Phi.T[[0, 0]] * [[1], [-1]] > 0, 32767, -32768)
    states, codes = in_python_integers(tables, frames)
    loud = FixedStream(tables, fixed._problem, warns=False)
    assert np.array_equal(loud.run_integers(frames), codes)
    assert np.array_equal(loud.integer_states, states)
    assert states[0] == 1 - 2**31


def test_it_saturates_and_never_wraps(recording):
    Phi, calibration, held_out = recording
    fixed = pylca.LCA(Phi, 0.1).stream(20).quantize(calibration, headroom=1)
    extremes = np.where(Phi.T[[0, 0, 0, 5]] * [[1], [1], [-1], [1]] > 0, 32767, -32768)
    states, codes = in_python_integers(fixed._inner, extremes)
    with pytest.warns(RuntimeWarning, match="saturated on frames"):
        assert np.array_equal(fixed.run_integers(extremes), codes)
    assert np.array_equal(fixed.integer_states, states)
    assert codes[1, 0] == -codes[2, 0] == 32767
    assert fixed.saturations > 0
    # The states did not grow while the codes were saturated, so the stream recovers.
    recovered = [fixed.push(0.5 * y) for y in held_out][-1]
    fixed.reset()
    assert fixed.saturations == 0
    np.testing.assert_allclose(recovered, fixed.run(0.5 * held_out)[-1], atol=0.01)
    with pytest.warns(RuntimeWarning, match="saturated on y"):
        fixed.push(np.full(31, 1e38))
    assert fixed.saturations >= 31


def test_the_integers_are_the_floats_over_their_scales(recording):
    Phi, calibration, held_out = recording
    stream = pylca.LCA(Phi, 0.1).stream(10)
    stream.push(held_out[0])
    before, fixed = stream.states, stream.quantize(calibration)
    assert np.array_equal(stream.states, before)
    frames = np.rint(held_out / fixed.frame_scale).astype(int)
    codes = np.array([fixed.push_integers(frame) for frame in frames])
    assert codes.dtype == fixed.weights.dtype == np.int16
    fixed.reset()
    assert np.array_equal(fixed.run(frames * fixed.frame_scale), codes * fixed.code_scale)
    assert_close(fixed.states, fixed.integer_states * fixed.state_scale, 1)
    assert np.abs(fixed.weights * fixed.weight_scale - Phi).max() <= 0.501 * fixed.weight_scale


def test_what_it_refuses(recording):
    Phi, Y, _ = recording
    stream = pylca.LCA(Phi, 0.1).stream(10)
    failures = {
        "continuous and piecewise": lambda: pylca.LCA(Phi, 0.1, pylca.Hard()).stream(5).quantize(Y),
        "no neuron fires": lambda: stream.quantize(0 * Y),
        "so they give no scale": lambda: stream.quantize(Y[:0]),
        "frames has NaN or inf in row 0": lambda: stream.quantize(Y * np.nan),
        "headroom must be at least 1": lambda: stream.quantize(Y, headroom=0.5),
        "must fit 16 bits": lambda: stream.quantize(Y).push_integers([40_000] * 31),
        "must hold integers": lambda: stream.quantize(Y).run_integers(Y),
    }
    for message, call in failures.items():
        with pytest.raises((ValueError, TypeError), match=message):
            call()
    with pytest.warns(RuntimeWarning, match="of full scale; lower headroom"):
        stream.quantize(Y, headroom=3000)
