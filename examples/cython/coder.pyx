# cython: language_level=3, boundscheck=False
"""pylca's C API from Cython, without the GIL. Build it with `python setup.py build_ext -i`."""

from libc.stdint cimport uintptr_t
from pylca cimport capi

import numpy as np


cdef check(capi.pylca_status status):
    if status != capi.PYLCA_OK:
        raise ValueError(capi.pylca_status_text(status).decode())


def run(stream, const float[:, ::1] frames):
    """Pushes each frame through a float32 stream that was tuned in Python."""
    cdef capi.pylca_stream* handle = <capi.pylca_stream*> <uintptr_t> stream.address
    cdef float[:, ::1] codes = np.empty((len(frames), stream.shape[1]), np.float32)
    cdef capi.pylca_status status = capi.pylca_stream_fits(handle, frames.shape[1], codes.shape[1])
    cdef Py_ssize_t row = 0
    with nogil:
        while status == capi.PYLCA_OK and row < frames.shape[0]:
            status = capi.pylca_stream_push_f32(handle, &frames[row, 0], &codes[row, 0])
            row += 1
    check(status)
    return codes.base


def solve(const float[:, ::1] Phi, const float[::1] y, double lam):
    """The lasso's codes and their duality gap, with no Python network at all."""
    if y.shape[0] != Phi.shape[0]:
        raise ValueError("y must have an entry for each row of Phi")
    cdef capi.pylca_network_spec spec = capi.pylca_network_spec(
        dtype=capi.PYLCA_FLOAT32, length=Phi.shape[0], atoms=Phi.shape[1], Phi=&Phi[0, 0], lam=lam,
        lams=NULL, activation=NULL, parameter=0, groups=NULL, nonneg=0, no_gram=0)
    cdef capi.pylca_network* network
    cdef capi.pylca_report report
    cdef capi.pylca_status status
    cdef float[::1] codes = np.empty(Phi.shape[1], np.float32)
    cdef unsigned char[::1] workspace
    check(capi.pylca_network_create(&spec, &network))
    try:
        workspace = bytearray(capi.pylca_solve_bytes(network))
        with nogil:
            status = capi.pylca_solve_f32(
                network, &y[0], NULL, 0, 0, &codes[0], &report, &workspace[0], workspace.shape[0])
        check(status)
    finally:
        capi.pylca_network_destroy(network)
    return codes.base, report.gap
