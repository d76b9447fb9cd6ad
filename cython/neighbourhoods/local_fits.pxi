# Exact fits to neighbourhoods: the Cholesky factor L of each, and its predictions.
#
# A batch of neighbourhoods lies end to end in one basis, each from a multiple of STRIP. So their
# matrices are blocks on the diagonal of one source of tiles, whatever the kernel.
#
# With every vector multiplied by L⁻¹, a mean is k·y and the explained variance is k·k. Leaving out
# row g of the neighbourhood removes from each vector its part along L⁻¹ e_g.

from cython.parallel cimport prange, threadid
from libc.string cimport memcpy, memset


cdef inline Py_ssize_t room_for(Tiles tiles, Py_ssize_t rows, Py_ssize_t cols) noexcept nogil:
    return rows * round_up(cols, STRIP) * tiles.layers


cdef bint factor_neighbourhood(
    Tiles tiles, Py_ssize_t first, const double* diagonal, const double* scale, Matrix L,
    double* memory,
) noexcept nogil:
    """Factor the block at (first, first) of `write_panel`'s S A S. False if it is indefinite."""
    cdef Py_ssize_t top = 0, left
    cdef unsigned mode = flush_subnormals(True)
    while top < L.rows:
        left = top - top % STRIP
        write_tile(
            tiles,
            Place(
                first + top, first + left,
                row_major(memory, min(tiles.height, L.rows - top), L.rows - left),
            ),
            0, first, diagonal, scale, L,
        )
        top += tiles.height
    cdef bint definite = factor_block(L)
    set_float_mode(mode)
    return definite


def factor_neighbourhoods(
    Tiles tiles, const double[::1] diagonal, const Py_ssize_t[::1] places, Panels factors,
    int threads,
):
    """Fill in the factors of the neighbourhoods at `places`. False if one is indefinite."""
    cdef Py_ssize_t index, step = round_up(factors.panels[0].rows, STRIP)
    cdef Scratch memory = Scratch(threads, room_for(tiles, min(tiles.height, step), step))
    cdef int failures = 0
    for index in prange(factors.count, nogil=True, num_threads=threads, schedule="dynamic"):
        failures += not factor_neighbourhood(
            tiles, places[index] * step, &diagonal[0], NULL, factors.panels[index],
            memory.part(threadid()),
        )
    return failures == 0


cdef inline Matrix square_in(double* memory, Py_ssize_t size, bint single) noexcept nogil:
    """With an odd number of cache lines per column, which spreads a row over the cache's sets."""
    cdef Py_ssize_t per_line = CACHE_LINE // (sizeof(float) if single else sizeof(double))
    return Matrix(memory, size, size, 1, (ceil_div(size, per_line) | 1) * per_line, single)


def solve_neighbourhoods(
    Tiles tiles,  # IN: of the neighbourhoods, end to end
    const double[::1] diagonal,  # IN: likewise
    const Py_ssize_t[::1] places,  # IN: those to solve
    real[:, :, ::1] right,  # IN: the transposed B of each. OUT: A⁻¹ B, in its precision
    int threads,
):
    """Solve without keeping the factors. False if a matrix is not positive definite."""
    cdef Py_ssize_t index, size = right.shape[2], step = round_up(size, STRIP)
    cdef Scratch factors = Scratch(threads, size * square_in(NULL, size, False).col_step)
    cdef Scratch memory = Scratch(threads, room_for(tiles, min(tiles.height, step), step))
    cdef int failures = 0
    cdef unsigned mode
    cdef Matrix L, B
    for index in prange(places.shape[0], nogil=True, num_threads=threads, schedule="dynamic"):
        mode = flush_subnormals(True)
        L = square_in(factors.part(threadid()), size, real is float)
        B = Matrix(&right[index, 0, 0], size, right.shape[1], 1, size, real is float)
        failures += not factor_neighbourhood(
            tiles, places[index] * step, &diagonal[0], NULL, L, memory.part(threadid())
        )
        trsm(L, B, LOWER)
        trsm(transposed(L), B, UPPER)
        set_float_mode(mode)
    return failures == 0


cdef void whiten(Matrix L, Matrix vectors, float* room) noexcept nogil:
    """Multiply each float64 row by L⁻¹, in the precision of L."""
    cdef Matrix rounded = Matrix(room, vectors.rows, vectors.cols, vectors.cols, 1, True)
    cdef Py_ssize_t i
    for i in range(vectors.rows * L.single):
        copy_row(<float*>address(rounded, i, 0), rows_of(vectors, i, 1), 1, NULL)
    trsm(L, transposed(rounded if L.single else vectors), LOWER)
    for i in range(vectors.rows * L.single):
        copy_row(entry(vectors, i, 0), rows_of(rounded, i, 1), 1, NULL)


cdef void remove_along(const double* direction, Matrix vectors) noexcept nogil:
    cdef double squared = dot(direction, direction, vectors.cols), along
    cdef double* vector
    cdef Py_ssize_t i, j
    for i in range(vectors.rows):
        vector = entry(vectors, i, 0)
        along = dot(direction, vector, vectors.cols) / squared
        for j in range(vectors.cols):
            vector[j] -= along * direction[j]


cdef Py_ssize_t leave_out(
    Matrix L, const Py_ssize_t* rows, Compressed absent, Py_ssize_t fold, Matrix K, Matrix Y,
    Matrix units, float* room,
) noexcept nogil:
    """Project a fold's absent rows out of K and Y, if `units` has room for them, and count them."""
    cdef Py_ssize_t i, p, count = 0, first = L.rows
    for i in range(L.rows):
        p = absent.seek(fold, rows[i])
        if p < absent.starts[fold + 1] and absent.indices[p] == rows[i]:
            if count == units.rows:
                return count + 1
            memset(entry(units, count, 0), 0, L.rows * sizeof(double))
            entry(units, count, i)[0] = 1
            count, first = count + 1, min(first, i)
    if count:
        units = rows_of(units, 0, count)
        whiten(block(L, first, first, L.rows, L.rows), cols_of(units, first, L.rows), room)
    for i in range(count):  # Gram and Schmidt's process
        remove_along(entry(units, i, 0), below(units, i + 1))
        remove_along(entry(units, i, 0), K)
        remove_along(entry(units, i, 0), Y)
    return count


cdef void write_predictions(Matrix K, Matrix Y, bint intercept, Matrix out) noexcept nogil:
    """The first row of Y is the ones. Their weight is what makes a query's weights sum to 1."""
    cdef double* ones = entry(Y, 0, 0)
    cdef double* k
    cdef double missing, weight
    cdef Py_ssize_t i, j
    for i in range(K.rows):
        k = entry(K, i, 0)
        missing = 1 - dot(k, ones, K.cols)
        weight = missing / dot(ones, ones, K.cols) if intercept else 0
        entry(out, i, 0)[0] = dot(k, k, K.cols) - missing * weight
        for j in range(K.cols):
            k[j] += weight * ones[j]
        for j in range(1, Y.rows):
            entry(out, i, j)[0] = dot(k, entry(Y, j, 0), K.cols)


cdef void predict_folds(
    Matrix L, const Py_ssize_t* rows, Matrix K, Matrix targets, bint intercept, Compressed absent,
    const Py_ssize_t* folds, Matrix out, Matrix spare, float* room,
) noexcept nogil:
    cdef Matrix Y = rows_of(spare, 0, out.cols), left = rows_of(spare, out.cols, out.cols)
    cdef Matrix units = below(spare, 2 * out.cols), some
    cdef Py_ssize_t i, j, count, start = 0
    for j in range(Y.rows):
        for i in range(L.rows):
            entry(Y, j, i)[0] = entry(targets, i, j - 1)[0] if j else 1
    whiten(L, K, room)
    whiten(L, Y, room)
    for i in range(1, K.rows + 1):
        if i < K.rows and folds[i] == folds[start]:
            continue
        memcpy(left.data, Y.data, Y.rows * Y.row_step * sizeof(double))
        some = rows_of(K, start, i - start)
        count = leave_out(L, rows, absent, folds[start], some, left, units, room)
        if count <= units.rows:
            write_predictions(some, left, intercept and count < L.rows, below(out, start))
        start = i


def predict_neighbourhoods(
    Tiles tiles,  # IN: between the queries and the neighbourhoods
    Panels factors,  # IN
    const Py_ssize_t[:, ::1] rows,  # IN: each neighbourhood's rows, as `absent` has them
    const Py_ssize_t[::1] homes,  # IN: each query's neighbourhood
    const Py_ssize_t[::1] starts,  # IN: each task's first query, then the end. A task has one home
    const double[:, :] targets,  # IN: of the neighbourhoods, end to end
    bint intercept,
    Compressed absent,  # IN: the rows that each fold must not use
    const Py_ssize_t[::1] folds,  # IN: each query's fold
    Py_ssize_t most_absent,  # a query that lacks more of its neighbourhood is left unanswered
    double[:, ::1] out,  # OUT: each query's explained variance, and then its means
    int threads,
):
    cdef Matrix Y = as_matrix[double](targets), result = as_matrix[double](out), K
    cdef Py_ssize_t task, first, home, size = rows.shape[1], step = round_up(size, STRIP)
    cdef Py_ssize_t spare = 2 * result.cols + most_absent, tasks = starts.shape[0] - 1
    cdef Py_ssize_t room = room_for(tiles, max([b - a for a, b in zip(starts, starts[1:])]), size)
    cdef Scratch memory = Scratch(threads, room + spare * step)
    cdef Scratch rounded = Scratch(threads, (room + spare * step) // 2)
    cdef unsigned mode
    for task in prange(tasks, nogil=True, num_threads=threads, schedule="dynamic"):
        mode = flush_subnormals(True)
        first, home = starts[task], homes[starts[task]]
        K = row_major(memory.part(threadid()), starts[task + 1] - first, size)
        tiles.fill(first, home * step, K)
        predict_folds(
            factors.panels[home], &rows[home, 0], K, below(Y, home * step), intercept, absent,
            &folds[first], below(result, first), row_major(<double*>K.data + room, spare, size),
            <float*>rounded.part(threadid()),
        )
        set_float_mode(mode)
