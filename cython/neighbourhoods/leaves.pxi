# The leaves of a tree of planes: the leaf of a point, and the rows around a leaf.
#
# A node holds the leaves first:last, and is cut by the plane numbered (first + last) // 2.
# Of n rows in L leaves, leaf i has those from i n // L.

from cython.parallel cimport prange, threadid
from libc.math cimport INFINITY
from libc.string cimport memset


def find_leaves(const float[:, :] points, const double[:, ::1] planes, Py_ssize_t[::1] out):
    """The leaf of each row of `points`. A plane is its normal, and then its height."""
    cdef Py_ssize_t i, j, first, last, middle, width = points.shape[1]
    cdef double height
    with nogil:
        for i in range(points.shape[0]):
            first, last = 0, planes.shape[0]
            while last - first > 1:
                middle, height = (first + last) // 2, 0
                for j in range(width):
                    height += planes[middle, j] * points[i, j]
                first, last = (first, middle) if height < planes[middle, width] else (middle, last)
            out[i] = first


cdef void write_nearness(
    const float[:, ::1] points, Py_ssize_t first, Py_ssize_t count, const float[:, ::1] centres,
    Py_ssize_t leaf, double* nearness,
) noexcept nogil:
    """Minus the squared distances from a leaf's centre to some columns of `points`."""
    cdef Py_ssize_t i, j
    cdef const float* values
    cdef double centre
    memset(nearness, 0, count * sizeof(double))
    for j in range(points.shape[0]):
        values, centre = &points[j, first], centres[j, leaf]
        for i in range(count):
            nearness[i] -= (values[i] - centre) * (values[i] - centre)


cdef void sort_largest(
    const double* values, Py_ssize_t size, Py_ssize_t* ranked, Py_ssize_t count
) noexcept nogil:
    """The positions of the `count` largest values, largest first."""
    cdef Py_ssize_t end, least
    keep_largest(values, size, ranked, count)
    for end in reversed(range(1, count)):
        least = ranked[0]
        sift_down(values, ranked, end, 0, ranked[end])
        ranked[end] = least


cdef void surround_leaf(
    const float[:, ::1] points, const float[:, ::1] centres, const double[::1] radii,
    Py_ssize_t leaf, const Py_ssize_t[::1] quotas, Py_ssize_t searched, Py_ssize_t* out,
    Py_ssize_t size, double* nearness, Py_ssize_t* rows, Py_ssize_t* ranked,
) noexcept nogil:
    cdef Py_ssize_t n = points.shape[1], leaves = centres.shape[1], found = 0
    cdef Py_ssize_t rank, first, count, quota, i
    write_nearness(centres, 0, leaves, centres, leaf, nearness)
    nearness[leaf] = INFINITY
    sort_largest(nearness, leaves, ranked, quotas.shape[0])
    for rank in range(quotas.shape[0]):
        first = ranked[rank] * n // leaves
        count = (ranked[rank] + 1) * n // leaves - first
        quota = min(quotas[rank], count)
        if rank == 0:
            size -= count
            for i in range(count):
                out[size + i] = first + i
        elif rank < searched:
            write_nearness(points, first, count, centres, leaf, nearness + found)
            for i in range(count):
                rows[found + i] = first + i
                nearness[found + i] /= radii[ranked[rank]]
            for i in range(quota):
                nearness[found + i * count // quota] = INFINITY
            found += count
        else:
            for i in range(quota):
                rows[found], nearness[found] = first + i * count // quota, INFINITY
                found += 1
    if size:
        keep_largest(nearness, found, out, size)
    for i in range(size):
        out[i] = rows[out[i]]


def surround_leaves(
    const float[:, ::1] points,  # IN: a column for each row, leaf by leaf
    const float[:, ::1] centres,  # IN: a column for each leaf
    const double[::1] radii,  # IN: each divides the squared distances of its leaf's rows
    const Py_ssize_t[::1] leaves,  # IN
    const Py_ssize_t[::1] quotas,  # IN: rows taken at any distance from the i-th nearest leaf
    Py_ssize_t searched,  # the nearest leaves, which fill the other places with their nearest rows
    Py_ssize_t[:, ::1] out,  # OUT: columns of `points`, with the leaf's own last
    int threads,
):
    cdef Py_ssize_t task, size = out.shape[1], room = (searched + 1) * size + centres.shape[1]
    cdef Scratch memory = Scratch(3 * threads, room)
    for task in prange(leaves.shape[0], nogil=True, num_threads=threads, schedule="dynamic"):
        surround_leaf(
            points, centres, radii, leaves[task], quotas, searched, &out[task, 0], size,
            memory.part(3 * threadid()), <Py_ssize_t*>memory.part(3 * threadid() + 1),
            <Py_ssize_t*>memory.part(3 * threadid() + 2),
        )
