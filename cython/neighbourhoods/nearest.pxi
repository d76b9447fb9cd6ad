# The rows nearest to a group of queries, from the kernel values between them.

from cython.parallel cimport prange, threadid
from libc.float cimport DBL_MIN
from libc.string cimport memset


cdef void sift_down(
    const double* values, Py_ssize_t* heap, Py_ssize_t count, Py_ssize_t at, Py_ssize_t item
) noexcept nogil:
    """Put `item` at or below `at`, in a heap of positions that has the least value on top."""
    cdef Py_ssize_t child = 2 * at + 1
    while child < count:
        child += child + 1 < count and values[heap[child + 1]] < values[heap[child]]
        if values[item] <= values[heap[child]]:
            break
        heap[at], at, child = heap[child], child, 2 * child + 1
    heap[at] = item


cdef void keep_largest(
    const double* values, Py_ssize_t size, Py_ssize_t* heap, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t j
    for j in reversed(range(count)):
        sift_down(values, heap, count, j, j)
    for j in range(count, size):
        if values[j] > values[heap[0]]:
            sift_down(values, heap, count, 0, j)


cdef void measure_nearness(Matrix K, const double* scale, double* nearness) noexcept nogil:
    """Each column's largest |K| · scale. Each of several rows measures against its own largest."""
    cdef Py_ssize_t i, j
    cdef const double* values
    cdef double unit
    memset(nearness, 0, K.cols * sizeof(double))
    for i in range(K.rows):
        values, unit = entry(K, i, 0), DBL_MIN if K.rows > 1 else 1
        for j in range(K.cols if K.rows > 1 else 0):
            unit = max(unit, abs(values[j]) * scale[j])
        unit = 1 / unit
        for j in range(K.cols):
            nearness[j] = max(abs(values[j]) * scale[j] * unit, nearness[j])


def select_nearest(
    const double[:, ::1] K,  # IN: as many rows for each group
    const double[::1] scale,  # IN
    Compressed overrides,  # IN: lines of nearness values that replace the measured ones
    const Py_ssize_t[::1] lines,  # IN: each group's line
    Py_ssize_t[:, ::1] out,  # OUT: each group's nearest columns of K, in no order
    int threads,
):
    cdef Matrix values = as_matrix[double](K)
    cdef Py_ssize_t group, p, each = values.rows // out.shape[0]
    cdef Scratch memory = Scratch(threads, values.cols)
    cdef double* nearness
    for group in prange(out.shape[0], nogil=True, num_threads=threads, schedule="dynamic"):
        nearness = memory.part(threadid())
        measure_nearness(rows_of(values, group * each, each), &scale[0], nearness)
        for p in range(overrides.starts[lines[group]], overrides.starts[lines[group] + 1]):
            nearness[overrides.indices[p]] = overrides.values[p]
        keep_largest(nearness, values.cols, &out[group, 0], out.shape[1])
