import numpy as np
import pytest
import scipy.fft

from pylca.dictionaries import dct, dct2d, gaussian
from tests.support import assert_close


@pytest.mark.parametrize("length", [1, 2, 7, 64])
def test_a_square_dct_is_the_orthonormal_transform(length):
    assert_close(dct(length, length).T, scipy.fft.dct(np.eye(length), axis=0, norm="ortho"), 500)


def test_a_square_dct2d_is_the_orthonormal_transform(rng):
    patch = rng.standard_normal((3, 5))
    assert_close(patch.ravel() @ dct2d((3, 5), (3, 5)), scipy.fft.dctn(patch, norm="ortho").ravel())


@pytest.mark.parametrize(("make", "length"), [(dct, 6), (dct2d, 36), (gaussian, 6)])
def test_atoms_are_distinct_and_of_unit_norm(make, length, dtype):
    Phi = make(6, 121, dtype=dtype)
    assert (Phi.shape, Phi.dtype) == ((length, 121), dtype)
    assert_close(np.linalg.norm(Phi, axis=0), np.ones(121), 4)
    assert len(np.unique(Phi, axis=1).T) == 121


def test_only_the_first_overcomplete_atom_has_a_mean():
    for Phi in dct(16, 50), dct2d(8, 256):
        assert_close(Phi.sum(axis=0), np.sqrt(len(Phi)) * (np.arange(Phi.shape[1]) == 0))


def test_gaussian_follows_its_seed():
    assert np.array_equal(gaussian(4, 9, seed=1), gaussian(4, 9, seed=np.random.default_rng(1)))
    assert not np.array_equal(gaussian(4, 9, seed=1), gaussian(4, 9, seed=2))


def test_bad_sizes():
    with pytest.raises(ValueError, match="square number or a pair, not 200"):
        dct2d(8, 200)
    with pytest.raises(ValueError, match="patch_shape must be one number or two"):
        dct2d((2, 2, 2), 4)
    with pytest.raises(ValueError, match="length must be at least 1"):
        dct(0, 4)
    with pytest.raises(TypeError, match="n_atoms must be an integer"):
        gaussian(4, 2.5)
