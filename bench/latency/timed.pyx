# cython: language_level=3, boundscheck=False

from libc.stdint cimport int64_t, uintptr_t
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec
from pylca cimport capi

import numpy as np


cdef inline int64_t now() noexcept nogil:
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return time.tv_sec * 1000000000 + time.tv_nsec


def timed(uintptr_t address, const float[:, ::1] frames, float[::1] out):
    cdef int64_t[::1] marks = np.ones(len(frames) + 1, np.int64)
    cdef Py_ssize_t row
    with nogil:
        marks[0] = now()
        for row in range(frames.shape[0]):
            capi.pylca_stream_push_f32(<capi.pylca_stream*> address, &frames[row, 0], &out[0])
            marks[row + 1] = now()
    return np.diff(marks)
