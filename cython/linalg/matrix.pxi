# Strided views of matrices in either precision, and scratch memory.

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc

cdef extern from "glue.h" nogil:
    enum: STRIP
    unsigned FLUSH_SUBNORMALS
    unsigned get_float_mode()
    void set_float_mode(unsigned mode)

ctypedef fused real:
    float
    double

cdef enum:
    CACHE_LINE = 64

STRIP_WIDTH = STRIP  # for Python


cdef struct Matrix:
    # A view that owns nothing. Steps count elements, and one of the two is 1.
    void* data
    Py_ssize_t rows, cols, row_step, col_step
    bint single


cdef Matrix as_matrix(const real[:, :] A) except *:
    cdef Py_ssize_t size = sizeof(real)
    cdef void* data = NULL
    if A.shape[0] and A.shape[1]:
        data = <void*>&A[0, 0]
    cdef Matrix M = Matrix(
        data,
        A.shape[0],
        A.shape[1],
        A.strides[0] // size if A.shape[0] > 1 else 1,
        A.strides[1] // size if A.shape[1] > 1 else 1,
        real is float,
    )
    if data != NULL and min(M.row_step, M.col_step) != 1:
        raise ValueError("a matrix must be contiguous along its rows or its columns")
    return M


cdef inline Matrix row_major(double* data, Py_ssize_t rows, Py_ssize_t cols) noexcept nogil:
    """Scratch memory as a matrix whose rows are padded to whole strips."""
    return Matrix(data, rows, cols, round_up(cols, STRIP), 1, False)


cdef inline Matrix block(
    Matrix A, Py_ssize_t row, Py_ssize_t col, Py_ssize_t rows, Py_ssize_t cols
) noexcept nogil:
    """A[row:row + rows, col:col + cols]. Like a slice, it stops at the edges."""
    cdef Py_ssize_t size = sizeof(float) if A.single else sizeof(double)
    A.data = <char*>A.data + (row * A.row_step + col * A.col_step) * size
    A.rows = max(0, min(rows, A.rows - row))
    A.cols = max(0, min(cols, A.cols - col))
    return A


cdef inline Matrix rows_of(Matrix A, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
    return block(A, first, 0, count, A.cols)


cdef inline Matrix cols_of(Matrix A, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
    return block(A, 0, first, A.rows, count)


cdef inline Matrix below(Matrix A, Py_ssize_t first) noexcept nogil:
    return rows_of(A, first, A.rows)


cdef inline Matrix transposed(Matrix A) noexcept nogil:
    return Matrix(A.data, A.cols, A.rows, A.col_step, A.row_step, A.single)


cdef inline double* entry(Matrix A, Py_ssize_t row, Py_ssize_t col) noexcept nogil:
    """The address of an entry of a float64 matrix."""
    return <double*>A.data + row * A.row_step + col * A.col_step


cdef inline Py_ssize_t ceil_div(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return (a + b - 1) // b


cdef inline Py_ssize_t round_up(Py_ssize_t a, Py_ssize_t multiple) noexcept nogil:
    return ceil_div(a, multiple) * multiple


cdef inline unsigned flush_subnormals(bint wanted) noexcept nogil:
    """Treat subnormals as zero on this thread, and return the mode to restore.

    Tiny kernel values turn subnormal in a factorisation, and x86 is very slow with those.
    """
    cdef unsigned mode = get_float_mode()
    if wanted:
        set_float_mode(mode | FLUSH_SUBNORMALS)
    return mode


@cython.final
cdef class Scratch:
    """Uninitialised memory: `parts` runs of `size` doubles, each starting on a cache line."""

    cdef void* memory
    cdef Py_ssize_t step

    def __cinit__(self, Py_ssize_t parts, Py_ssize_t size):
        self.step = round_up(size * sizeof(double), CACHE_LINE)
        self.memory = PyMem_Malloc(parts * self.step + CACHE_LINE)
        if self.memory == NULL:
            raise MemoryError(f"could not allocate {parts * self.step:,} bytes of scratch memory")

    def __dealloc__(self):
        PyMem_Free(self.memory)

    cdef inline double* part(self, Py_ssize_t index) noexcept nogil:
        cdef size_t start = <size_t>self.memory + CACHE_LINE - <size_t>self.memory % CACHE_LINE
        return <double*>(start + index * self.step)
