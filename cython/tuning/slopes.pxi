# How a distance kernel's matrix changes with the weight of each feature: D_f = ∂K / ∂ weight_f.
# No D_f is ever stored. A strip of rows meets the others a tile at a time, in vector registers.

from cython.parallel cimport prange

cdef enum:
    STRIP_ROWS = STRIP // 2  # rows in a strip: each has two running sums
    MET_ROWS = 64  # that a strip meets at a time: two such tiles stay in L1


cdef inline void add_feature_terms(
    Term term, const double* column, Py_ssize_t first, Py_ssize_t start, Py_ssize_t count,
    const double* trace_tile, const double* product_tile, double* traces, double* products,
) noexcept nogil:
    """Add one feature's terms, times each of the two tiles, to the sums of the strip's rows."""
    cdef double trace[STRIP_ROWS]
    cdef double product[STRIP_ROWS]
    cdef double value
    cdef Py_ssize_t row, lane
    for lane in range(STRIP_ROWS):
        trace[lane] = traces[lane]
        product[lane] = products[lane]
    for row in range(count):
        for lane in range(STRIP_ROWS):
            value = term_value(term, column[first + lane], column[start + row])
            trace[lane] += value * trace_tile[row * STRIP_ROWS + lane]
            product[lane] += value * product_tile[row * STRIP_ROWS + lane]
    for lane in range(STRIP_ROWS):
        traces[lane] = trace[lane]
        products[lane] = product[lane]


cdef void add_strip_slopes(
    Formula formula,
    const double[:, ::1] columns,  # IN
    const double[:, ::1] sums,  # IN
    const real[:, ::1] M,  # IN
    const double[::1] c,  # IN
    Py_ssize_t first,
    double[:, ::1] traces,  # OUT
    double[:, ::1] products,  # OUT
) noexcept nogil:
    cdef double trace_tile[MET_ROWS * STRIP_ROWS]
    cdef double product_tile[MET_ROWS * STRIP_ROWS]
    cdef Py_ssize_t tile, start, count, row, lane, at, f
    cdef Py_ssize_t n = c.shape[0], lanes = min(<Py_ssize_t>STRIP_ROWS, n - first)
    for lane in range(MET_ROWS * STRIP_ROWS):
        trace_tile[lane] = product_tile[lane] = 0
    for tile in range(ceil_div(n, MET_ROWS)):
        start = tile * MET_ROWS
        count = min(<Py_ssize_t>MET_ROWS, n - start)
        for row in range(count):
            for lane in range(lanes):
                product_tile[row * STRIP_ROWS + lane] = sums[start + row, first + lane]
        formula.finish(product_tile, count * STRIP_ROWS, True)
        for row in range(count):
            for lane in range(lanes):
                at = row * STRIP_ROWS + lane
                trace_tile[at] = product_tile[at] * M[start + row, first + lane]
                product_tile[at] *= c[start + row]
        for f in range(columns.shape[0]):
            # A constant first argument gives each term a vector loop of its own.
            if formula.term == SQUARED_DIFFERENCE:
                add_feature_terms(SQUARED_DIFFERENCE, &columns[f, 0], first, start, count,
                                  trace_tile, product_tile, &traces[f, first], &products[f, first])
            else:
                add_feature_terms(ABSOLUTE_DIFFERENCE, &columns[f, 0], first, start, count,
                                  trace_tile, product_tile, &traces[f, first], &products[f, first])


def weight_slopes(
    Formula formula,
    const double[:, ::1] columns,
    const double[:, ::1] sums,
    const real[:, ::1] M,
    const double[::1] c,
    double[:, ::1] traces,
    double[:, ::1] products,
    int threads,
):
    """traces[f] += the diagonal of D_f M, and products[f] += D_f c.

    `columns` is Xᵀ, and `sums` holds the weighted sum of terms for each pair of rows. The rows of
    `columns`, `traces` and `products` are padded to a multiple of 32 entries.
    """
    cdef Py_ssize_t strip, strips = ceil_div(c.shape[0], STRIP_ROWS)
    for strip in prange(strips, nogil=True, num_threads=threads, schedule="dynamic"):
        add_strip_slopes(formula, columns, sums, M, c, strip * STRIP_ROWS, traces, products)
