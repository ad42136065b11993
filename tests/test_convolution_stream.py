"""`ConvolutionStream`, against `solve` on the whole recording and against plain NumPy."""

import copy
import pickle
import threading
import warnings

import numpy as np
import pytest

import pylca
from bench.filtering import gammatones, speech


def unit(filters):
    return filters / np.linalg.norm(filters, axis=(1, 2), keepdims=True)


def coded(stream, y, cuts=()):
    return np.concatenate([*map(stream.push, np.split(y, cuts, axis=-1)), stream.flush()])


def sound_of(codes, filters, length):
    taps = filters.shape[2]
    sound = np.zeros((filters.shape[1], length + 2 * taps))
    for time, k, value in codes:
        sound[:, taps + time : 2 * taps + time] += float(value) * filters[k].astype(float)
    return sound[:, taps:-taps]


def objective(codes, filters, y, lam):
    lams = np.broadcast_to(lam, len(filters))[codes["filter"]]
    error = y - sound_of(codes, filters, y.shape[1])
    return np.square(error).sum() / 2 + lams @ np.abs(codes["value"])


def minimum(filters, y, lam, stride=1, nonneg=False):
    """Over every atom that touches the recording. The samples after its end are unknown."""
    padded = np.pad(y, [(0, 0), (0, filters.shape[2] - 1)])
    whole = pylca.Convolution(filters, padded.shape, stride=stride, padding="causal")
    mask = np.arange(padded.shape[1]) < y.shape[1]
    return pylca.solve(whole, padded, lam, nonneg=nonneg, mask=mask, tol=0.003).objective


def assert_near_minimum(filters, y, lam, stride=1, nonneg=False, **options):
    stream = pylca.ConvolutionStream(filters, lam, stride=stride, nonneg=nonneg, **options)
    codes = coded(stream, y)
    assert (
        0.997 < objective(codes, filters, y, lam) / minimum(filters, y, lam, stride, nonneg) < 1.01
    )
    assert stream.converged
    assert ((codes["time"] + filters.shape[2] - 1) % stride == 0).all()
    assert (codes["value"] > 0 if nonneg else codes["value"] != 0).all()
    assert (np.diff(codes["time"] * len(filters) + codes["filter"]) > 0).all()


@pytest.fixture
def filters(rng):
    return unit(rng.standard_normal((5, 2, 24)))


@pytest.fixture
def y(rng):
    return rng.standard_normal((2, 700))


@pytest.mark.parametrize(("stride", "loudness"), [(1, 1), (8, 5)])
def test_speech_is_within_one_percent_of_a_solve(stride, loudness):
    y = loudness * speech(4096, np.float32)
    assert_near_minimum(gammatones(32, 512, np.float32), y, 0.05, stride)


@pytest.mark.parametrize(
    ("shape", "stride", "block"),
    [
        ((1, 1, 1), 1, 256),
        ((3, 2, 17), 1, 1),
        ((40, 1, 9), 2, 100),
        ((4, 3, 150), 3, 64),
        ((20, 2, 6), 6, 256),
        ((7, 1, 5), 40, 16),
        ((2, 1, 20), 1, 5000),
    ],
)
def test_any_geometry(rng, isa, dtype, nonneg, shape, stride, block):
    filters = unit(rng.standard_normal(shape)).astype(dtype)
    assert_near_minimum(
        filters, rng.standard_normal((shape[1], 500)), 0.8, stride, nonneg, block=block
    )


def test_dense_codes(filters, y):
    assert_near_minimum(filters, y[:, :400], 0.1)


@pytest.mark.parametrize("length", [1, 30, 1500])
def test_smooth_filters_on_a_tone_that_starts_and_ends_abruptly(length):
    filters = unit(np.hanning(96) * np.cos(np.geomspace(0.1, 1, 6)[:, None, None] * np.arange(96)))
    assert_near_minimum(filters, np.cos(0.3 * np.arange(length))[None], 0.1)


@pytest.mark.parametrize("name", ["tone", "offset", "chirp"])
@pytest.mark.parametrize("count", [1, 4])
def test_signals_that_the_filters_hardly_pass(rng, name, count):
    n, carriers = np.arange(1500), np.linspace(1, 2, count)[:, None, None]
    filters = unit(np.hanning(40) * np.cos(carriers * np.arange(40)))
    y = {"tone": np.cos(0.7 * n), "offset": np.ones(1500), "chirp": np.cos(3e-4 * n * n)}[name]
    y = y + 0.02 * rng.standard_normal((1, 1500))
    lam = 0.03 * pylca.LCA(pylca.Convolution(filters, y.shape), 1).lam_max(y)
    assert_near_minimum(filters, y, lam)


def test_a_sound_that_stops_against_its_prediction_gives_no_warning():
    filters = unit(np.hanning(16) * np.cos(np.arange(16))[None, None])
    assert_near_minimum(filters, np.cos(np.arange(2000))[None] * (np.arange(2000) < 200), 0.5)


def test_filters_of_unlike_norms_with_a_weight_each(filters, y):
    norms, lam = np.array([1e-3, 1, 1e3, 0, 1]), np.array([1e-3, 2, 1e3, 1, np.inf])
    assert_near_minimum(filters * norms[:, None, None], y, lam)


def test_more_filters_than_their_products_are_kept_for(rng):
    assert_near_minimum(
        unit(rng.standard_normal((1100, 1, 8))), rng.standard_normal((1, 60)), 2.0, block=16
    )


@pytest.mark.parametrize("scale", [2.0**-500, 2.0**500])
def test_units_change_nothing(filters, y, scale):
    codes = coded(pylca.ConvolutionStream(filters, 1), y)
    loud = coded(pylca.ConvolutionStream(filters, scale), scale * y)
    large = coded(pylca.ConvolutionStream(scale * filters, scale), y)
    loud["value"] /= scale
    large["value"] *= scale
    assert codes.tobytes() == loud.tobytes() == large.tobytes()


@pytest.mark.parametrize("stride", [1, 3])
def test_the_cuts_change_no_bit(rng, filters, y, stride):
    stream = pylca.ConvolutionStream(filters, 1, stride=stride, block=64)
    whole = coded(stream, y)
    for cuts in range(700), np.sort(rng.integers(700, size=30)), range(0, 700, stream.block):
        stream.reset()
        assert coded(stream, y, cuts).tobytes() == whole.tobytes()


@pytest.mark.parametrize(("stride", "latency"), [(1, 50 + 23 + 10), (4, 52 + 23 + 12)])
def test_the_latency_is_as_stated(filters, y, stride, latency):
    stream = pylca.ConvolutionStream(filters, 0.5, stride=stride, block=50, lookahead=10)
    delays, final = [], -24
    for sample in y.T:
        times = stream.push(sample[:, None])["time"]
        assert (times >= final).all()
        delays += list(stream.pushed - times)
        final = stream.final or final
        assert stream.final > stream.pushed - latency
    assert max(delays) == stream.latency == latency
    assert stream.pushed - stream.flush()["time"].min() < latency


def test_the_default_lookahead_follows_the_energy_of_the_filters():
    assert pylca.ConvolutionStream(np.eye(1, 100), 1).lookahead == 0
    abrupt, fading = np.ones((32, 100)), np.tile(np.hanning(400), (32, 1))
    assert 700 < pylca.ConvolutionStream(abrupt, 1).lookahead < 1000
    assert 200 < pylca.ConvolutionStream(fading, 1).lookahead < 400
    assert pylca.ConvolutionStream(fading, 1, stride=32).lookahead > 1600


def test_the_state_does_not_grow(rng, filters):
    stream, sizes = pylca.ConvolutionStream(filters, 2), []
    for _ in range(2):
        stream.push(rng.standard_normal((2, 100 * 256)))
        sizes.append(len(pickle.dumps(stream)))
    assert sizes[1] < 1.1 * sizes[0] < 40_000


def test_a_clock_beyond_32_bits(filters, y):
    stream, late = pylca.ConvolutionStream(filters, 1), object.__new__(pylca.ConvolutionStream)
    stream.push(y)
    state = stream.__getstate__()
    for codes in state["pending"], state["check"]["waiting"]:
        codes["time"] += 2**40
    late.__setstate__(state | {name: state[name] + 2**40 for name in ("pushed", "final")})
    codes, later = coded(stream, y), coded(late, y)
    later["time"] -= 2**40
    assert codes.tobytes() == later.tobytes()


@pytest.mark.parametrize("cut", [0, 10, 256, 533])
def test_a_pickle_or_a_copy_goes_on_with_the_same_bits(filters, y, dtype, cut):
    options = {"stride": 2, "block": 64, "lookahead": 8, "nonneg": True, "max_iter": 30}
    stream = pylca.ConvolutionStream(3 * filters.astype(dtype), np.arange(2, 7), **options)
    stream.push(y[:, :cut])
    twins = pickle.loads(pickle.dumps(stream)), copy.copy(stream)
    expected = coded(stream, y[:, cut:])
    assert expected["value"].dtype == dtype
    for twin in twins:
        assert (repr(twin), twin.pushed) == (repr(stream), cut)
        assert coded(twin, y[:, cut:]).tobytes() == expected.tobytes()


def test_a_push_after_a_flush_continues_the_signal(filters, y):
    stream = pylca.ConvolutionStream(filters, 1, block=64)
    assert not len(stream.flush())
    first = coded(stream, y[:, :333])
    assert (len(stream.flush()), stream.final) == (0, 333)
    second = coded(stream, y[:, 333:])
    assert first["time"].max() < 333 <= second["time"].min()
    assert objective(np.r_[first, second], filters, y, 1) < 1.02 * minimum(filters, y, 1)


def test_reconstruct(filters, y, dtype):
    stream = pylca.ConvolutionStream(filters.astype(dtype), 1)
    pieces = [stream.push(y), stream.flush()]
    codes = np.concatenate(pieces)
    expected = sound_of(codes, stream.filters, 750)
    assert stream.reconstruct(pieces).dtype == dtype
    np.testing.assert_allclose(stream.reconstruct(pieces), expected[:, :700], atol=1e-6)
    np.testing.assert_allclose(
        stream.reconstruct(codes[::-1], 99, 750), expected[:, 99:], atol=1e-6
    )
    assert stream.reconstruct([], 5, 5).shape == (2, 0)
    stream.reset()
    with pytest.raises(ValueError, match="pass stop"):
        stream.reconstruct(codes)
    with pytest.raises(TypeError, match="structured array"):
        stream.reconstruct(y)
    codes["filter"][3] = 5
    with pytest.raises(ValueError, match="filter 5, but there are only 5"):
        stream.reconstruct(codes, stop=700)


def test_ordinary_input(rng, filters):
    pcm = rng.integers(-(2**15), 2**15, 600).astype(np.int16)
    pcm.flags.writeable = False
    expected = coded(pylca.ConvolutionStream(filters[:, :1], 2e4), pcm[None].astype(float))
    stream = pylca.ConvolutionStream(filters[:, 0].tolist(), 20_000)
    pieces = pcm[:99], [], pcm[99:200].tolist(), np.empty((1, 0)), pcm[200:].astype(">f4")[None]
    codes = np.concatenate([*map(stream.push, pieces), stream.flush()])
    assert len(codes) > 50
    assert codes.tobytes() == expected.tobytes()
    assert stream.reconstruct(codes).shape == (600,)


def test_silence_has_no_codes(filters):
    stream = pylca.ConvolutionStream(filters, 1e-300)
    assert not len(coded(stream, np.zeros((2, 1000))))
    assert stream.converged


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (lambda y: np.where(np.arange(700) == 650, np.nan, y), ValueError, "inf at sample 650"),
        (lambda y: y + np.inf, ValueError, "inf at sample 0"),
        (lambda y: np.c_[y, 1e60 * y], ValueError, "too large for float32"),
        (lambda y: np.ma.masked_greater(y, 2), ValueError, "masked"),
        (lambda y: y.T, ValueError, r"did you mean samples\.T"),
        (lambda y: y[0], ValueError, r"shape \(2, n\)"),
        (lambda y: 1j * y, TypeError, "must be real"),
    ],
)
def test_a_bad_piece_is_refused_and_changes_nothing(filters, y, spoil, error, message):
    stream = pylca.ConvolutionStream(filters.astype(np.float32), 1, block=32, max_iter=8)
    stream.push(y)
    before = pickle.dumps(stream)
    with pytest.raises(error, match=message):
        stream.push(spoil(y))
    assert pickle.dumps(stream) == before


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"filters": np.ones(4)}, ValueError, r"pass filters\[None\]"),
        ({"filters": np.ones((2, 1, 3, 3))}, ValueError, r"\(K, C, taps\)"),
        ({"filters": [[1, 2], [3, np.nan]]}, ValueError, "in filter 1"),
        ({"lam": 0}, ValueError, "above 0, not 0"),
        ({"lam": [1, np.nan]}, ValueError, "above 0, not nan"),
        ({"lam": [1, 2, 3]}, ValueError, "one per filter"),
        ({"stride": 0}, ValueError, "stride must be at least 1"),
        ({"block": 2.5}, TypeError, "block must be an integer"),
        ({"lookahead": -1}, ValueError, "lookahead must be at least 0"),
        ({"block": 2**40}, pylca.TooLargeError, "lower block"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        pylca.ConvolutionStream(**{"filters": np.eye(2), "lam": 1} | options)


def test_too_few_rounds_warn_once(filters, y):
    stream = pylca.ConvolutionStream(filters, 0.01, max_iter=1)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(pylca.ConvergenceWarning):
            stream.push(y)
    assert (stream.pushed, stream.converged) == (0, True)
    with pytest.warns(pylca.ConvergenceWarning, match="raise max_iter") as caught:
        coded(stream, y, [300, 600])
    assert (len(caught), caught[0].filename, stream.converged) == (1, __file__, False)


def test_too_little_lookahead_warns_and_does_not_diverge(rng):
    """The inverse of a random filter looks far ahead, and is unstable if it may not."""
    filters, y = unit(rng.standard_normal((1, 1, 50))), rng.standard_normal((1, 3000))
    stream = pylca.ConvolutionStream(filters, 0.03, lookahead=0, block=16)
    with pytest.warns(pylca.ConvergenceWarning, match="raise lookahead"):
        codes = coded(stream, y)
    assert not stream.converged
    assert np.square(stream.reconstruct(codes) - y)[:, 1000:].mean() < 1
    assert_near_minimum(filters, y[:, :1000], 0.03, lookahead=400)


def test_it_recovers_from_a_click(filters, y):
    clicked = np.c_[y[:, :128], y, y]
    clicked[0, 50] = 1e4
    streams = [pylca.ConvolutionStream(filters, 1, block=64) for _ in range(2)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pylca.ConvergenceWarning)
        sound = streams[0].reconstruct(coded(streams[0], clicked))
    clean = streams[1].reconstruct(coded(streams[1], np.c_[y[:, :128], y, y]))
    assert np.abs(sound - clean)[:, -700:].max() < 0.1


def test_a_second_thread_is_refused(filters, y):
    stream, errors = pylca.ConvolutionStream(filters, 0.01, max_iter=1), []

    def push():
        try:
            stream.push(y)
        except RuntimeError as error:
            errors.append(str(error))

    def meanwhile(*_):
        thread = threading.Thread(target=push)
        thread.start()
        thread.join()

    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = meanwhile
        stream.push(y)
    assert errors == ["another thread is using this stream; give each thread its own"]
    assert stream.pushed == 700
