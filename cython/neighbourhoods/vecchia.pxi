# The block Vecchia factor G, with A⁻¹ ≈ G Gᵀ: making its block columns, and multiplying by them.
#
# A neighbourhood lists some rows of A: the neighbours, then the block's own rows. Its block column
# is the last columns of L⁻ᵀ, where L is the Cholesky factor of A on those rows. Each is stored
# transposed, and a neighbourhood that is shorter than the rest uses the leading corner.

from cython.parallel cimport prange, threadid
from libc.string cimport memset

cdef enum:
    CACHED_COLUMNS = 32  # of a block column: they stay in L2 between the two products
    TRANSPOSED_ROWS = 16  # copied together: a cache line of float32


cdef void write_block_column(Matrix L, real[:, ::1] column, real* memory) noexcept nogil:
    """Write the last columns of L⁻ᵀ to the rows of `column`."""
    cdef Py_ssize_t size = L.rows, own = min(size, column.shape[0]), first = 0, i, j
    # With its rows contiguous, the solve runs in place and half as fast again.
    memset(memory, 0, size * own * sizeof(real))
    for j in range(own):
        memory[(size - own + j) * own + j] = 1
    trsm(transposed(L), Matrix(memory, size, own, own, 1, real is float), UPPER)
    while first < size:
        for j in range(own):
            for i in range(first, min(first + TRANSPOSED_ROWS, size)):
                column[j, i] = memory[i * own + j]
        first += TRANSPOSED_ROWS


def make_block_columns(
    Tiles tiles,  # IN: of the neighbourhoods, end to end
    const double[::1] diagonal,  # IN: likewise
    const double[::1] scale,  # IN: likewise
    const Py_ssize_t[::1] sizes,  # IN
    real[:, :, ::1] columns,  # IN: zeros. OUT: the block columns
    int threads,
):
    """Make each neighbourhood's block column. False if a matrix is not positive definite."""
    cdef Py_ssize_t index, size = columns.shape[2], step = round_up(size, STRIP)
    cdef Scratch factors = Scratch(threads, size * square_in(NULL, size, False).col_step)
    cdef Scratch memory = Scratch(
        threads, max(room_for(tiles, min(tiles.height, size), size), columns.shape[1] * size)
    )
    cdef int failures = 0
    cdef unsigned mode
    cdef Matrix L
    for index in prange(sizes.shape[0], nogil=True, num_threads=threads, schedule="dynamic"):
        mode = flush_subnormals(True)
        L = square_in(factors.part(threadid()), sizes[index], real is float)
        failures += not factor_neighbourhood(
            tiles, index * step, &diagonal[0], &scale[0], L, memory.part(threadid())
        )
        write_block_column(L, columns[index], <real*>memory.part(threadid()))
        set_float_mode(mode)
    return failures == 0


cdef void multiply_block_column(
    Matrix column, Matrix V, Matrix out, Matrix inner
) noexcept nogil:
    """out += column columnᵀ V, with `inner` as room for some rows of columnᵀ V."""
    cdef Py_ssize_t first = 0
    cdef Matrix some
    while first < column.cols:
        some = cols_of(column, first, inner.rows)
        gemm(1, transposed(some), V, 0, rows_of(inner, 0, some.cols))
        gemm(1, some, rows_of(inner, 0, some.cols), 1, out)
        first += inner.rows


def multiply_block_columns(
    const real[:, :, ::1] columns,  # IN
    const Py_ssize_t[:, ::1] rows,  # IN: each neighbourhood's rows, padded with any row
    const real[::1, :] V,  # IN
    double[:, :, ::1] sums,  # IN: zeros. OUT: each thread's share of (G Gᵀ V)ᵀ
):
    cdef Py_ssize_t count = columns.shape[0], width = columns.shape[1], size = columns.shape[2]
    cdef Py_ssize_t targets = V.shape[1], part, index, i, j
    cdef Py_ssize_t group = CACHED_COLUMNS if targets <= FEW_COLUMNS else width
    cdef int threads = sums.shape[0]
    cdef Scratch memory = Scratch(3 * threads, max(size, group) * targets)
    cdef real* gathered
    cdef real* product
    cdef unsigned mode
    for part in prange(threads, nogil=True, num_threads=threads, schedule="static"):
        mode = flush_subnormals(True)
        gathered = <real*>memory.part(3 * part)
        product = <real*>memory.part(3 * part + 1)
        for index in range(count * part // threads, count * (part + 1) // threads):
            for j in range(targets):
                for i in range(size):
                    gathered[j * size + i] = V[rows[index, i], j]
                    product[j * size + i] = 0
            multiply_block_column(
                Matrix(<void*>&columns[index, 0, 0], size, width, 1, size, real is float),
                Matrix(gathered, size, targets, 1, size, real is float),
                Matrix(product, size, targets, 1, size, real is float),
                Matrix(memory.part(3 * part + 2), group, targets, 1, group, real is float),
            )
            for j in range(targets):
                for i in range(size):
                    sums[part, j, rows[index, i]] += product[j * size + i]
        set_float_mode(mode)
