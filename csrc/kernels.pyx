# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""One kernel moves every weight: gather from any strides, scale, and cast. Another multiplies
matrices in float16, as phones do. Those that quantise are in packing.pxi."""

from cpython.buffer cimport (
    PyBUF_STRIDES, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer,
)
from cpython.exc cimport PyErr_SetFromErrno
from libc.math cimport fabsf, isinf
from libc.stdint cimport int64_t, uint16_t, uint32_t
from libc.stdlib cimport llabs
from libc.string cimport memcpy

cdef extern from "simd.h" nogil:
    enum: NN_FLOAT32, NN_FLOAT16, NN_BFLOAT16, NN_FLOAT64
    const float NN_HALF_OVERFLOW
    ctypedef struct nn_cast:
        int stored
        Py_ssize_t itemsize
        int to_half
        int scale_step
    int nn_has_simd()
    int nn_copy_run(nn_cast, const char*, const char*, char*, Py_ssize_t)
    int nn_transpose_runs(
        nn_cast, const char**, const char**, Py_ssize_t, char*, Py_ssize_t, Py_ssize_t
    )
    void nn_add_in_half(float*, const float*, float, Py_ssize_t)

cdef extern from "map_guard.h":
    ctypedef struct nn_guard:
        char* start
        int has_failed
    nn_guard* nn_guard_map(char*, size_t)

cdef extern from * nogil:
    """
    #ifdef _WIN32
    #include <io.h>
    #define nn_read_at(file, into, size, offset) (-1)
    #define nn_write_at(file, from, size, offset) (_lseeki64(file, offset, SEEK_SET) < 0 ? -1 : _write(file, from, (unsigned)(size)))
    #else
    #include <unistd.h>
    #define nn_read_at pread
    #define nn_write_at pwrite
    #endif
    """
    Py_ssize_t nn_read_at(int, void*, size_t, int64_t)
    Py_ssize_t nn_write_at(int, const void*, size_t, int64_t)

include "packing.pxi"

HAS_SIMD = bool(nn_has_simd())

# bfloat16 has no NumPy type, so it travels as uint16.
cdef dict STORED = {"f": NN_FLOAT32, "e": NN_FLOAT16, "H": NN_BFLOAT16, "d": NN_FLOAT64}

cdef enum:
    MAX_RANK = 64
    # A transpose works on blocks of this many source runs of this many elements, which stay in cache.
    BLOCK_RUNS = 128
    BLOCK_LENGTH = 512

ctypedef struct Axis:
    Py_ssize_t size
    Py_ssize_t source  # strides, in bytes
    Py_ssize_t scale
    Py_ssize_t out

ctypedef struct Cursor:  # walks some axes in row-major order
    int rank
    Axis* axes
    Py_ssize_t index[MAX_RANK]
    const char* source
    const char* scale
    char* out

ctypedef union Bits:
    float number
    uint32_t bits


cdef inline float widen(uint16_t half) noexcept nogil:
    cdef Bits x
    cdef uint32_t exponent = half >> 10 & 31, fraction = half & 1023
    if exponent == 0:
        x.number = fraction * <float>5.9604644775390625e-08  # 2**-24
    elif exponent == 31:  # a NaN becomes quiet, as it does in the vector path
        x.bits = (0x7FC00000 if fraction else 0x7F800000) | fraction << 13
    else:
        x.bits = (exponent + 112) << 23 | fraction << 13
    x.bits |= <uint32_t>(half & 0x8000) << 16
    return x.number


cdef inline uint16_t narrow(float number) noexcept nogil:
    """Round to nearest, ties to even."""
    cdef Bits x
    x.number = number
    cdef uint16_t sign = x.bits >> 16 & 0x8000
    x.bits &= 0x7FFFFFFF
    if x.bits > 0x7F800000:
        return sign | 0x7E00 | (x.bits >> 13 & 1023)
    if x.number >= NN_HALF_OVERFLOW:
        return sign | 0x7C00
    if x.bits < 113 << 23:  # subnormal: adding 0.5 makes the hardware round at 2**-24
        x.number += <float>0.5
        return sign | (x.bits - (126 << 23))
    return sign | (x.bits - (112 << 23) + 0xFFF + (x.bits >> 13 & 1)) >> 13


cdef inline float load(int stored, const char* at) noexcept nogil:
    cdef Bits x
    cdef uint16_t half
    cdef double wide
    if stored == NN_FLOAT32:
        memcpy(&x.number, at, 4)
    elif stored == NN_FLOAT64:
        memcpy(&wide, at, 8)
        x.number = <float>wide
    else:
        memcpy(&half, at, 2)
        if stored == NN_FLOAT16:
            return widen(half)
        x.bits = <uint32_t>half << 16
    return x.number


cdef inline int move_run(
    nn_cast cast, Axis axis, const char* source, const char* scale, char* out,
    Py_ssize_t start, Py_ssize_t stop,
) noexcept nogil:
    """The plain path, and the edges of the vector path."""
    cdef Py_ssize_t i
    cdef float number
    cdef uint16_t half
    cdef int overflow = 0
    for i in range(start, stop):
        number = load(cast.stored, source + i * axis.source)
        if scale != NULL:
            number *= load(NN_FLOAT32, scale + i * axis.scale)
        if cast.to_half:
            overflow |= fabsf(number) >= NN_HALF_OVERFLOW and not isinf(number)
            half = narrow(number)
            memcpy(out + i * axis.out, &half, 2)
        else:
            memcpy(out + i * axis.out, &number, 4)
    return overflow


cdef inline const char* moved(const char* scale, Py_ssize_t distance) noexcept nogil:
    """C forbids adding even zero to NULL, which stands for no scale."""
    return scale + distance if distance else scale


cdef inline void start_at(
    Cursor* cursor, Axis* axes, int rank, const char* source, const char* scale, char* out
) noexcept nogil:
    cdef int i
    cursor.axes, cursor.rank = axes, rank
    cursor.source, cursor.scale, cursor.out = source, scale, out
    for i in range(rank):
        cursor.index[i] = 0


cdef inline bint advance(Cursor* cursor) noexcept nogil:
    cdef int i
    cdef Py_ssize_t step
    cdef Axis* axis
    for i in range(cursor.rank - 1, -1, -1):
        axis = &cursor.axes[i]
        step = 1 if cursor.index[i] + 1 < axis.size else -cursor.index[i]
        cursor.index[i] += step
        cursor.source += step * axis.source
        cursor.scale = moved(cursor.scale, step * axis.scale)
        cursor.out += step * axis.out
        if step == 1:
            return True
    return False


cdef int transpose(
    nn_cast cast, Axis along, Axis* across, int rank, Cursor* origin, bint vector
) noexcept nogil:
    """Turn source runs that lie `along` one axis into output rows that lie `across` others."""
    cdef const char* runs[BLOCK_RUNS]
    cdef const char* scales[BLOCK_RUNS]
    cdef Cursor cursor
    cdef Py_ssize_t first = 0, length, count, whole_length, whole_count, j
    cdef Py_ssize_t itemsize = 2 if cast.to_half else 4
    cdef char* out
    cdef bint more
    cdef int overflow = 0
    while first < along.size:
        length = min(<Py_ssize_t>BLOCK_LENGTH, along.size - first)
        start_at(
            &cursor, across, rank, origin.source + first * along.source,
            moved(origin.scale, first * along.scale), origin.out + first * along.out,
        )
        more = True
        while more:
            out, count = cursor.out, 0
            while more and count < BLOCK_RUNS:
                runs[count], scales[count] = cursor.source, cursor.scale
                count += 1
                more = advance(&cursor)
            whole_length = length & ~7
            whole_count = count & ~7 if vector else 0
            if whole_count:
                overflow |= nn_transpose_runs(
                    cast, runs, scales, whole_count, out, along.out, whole_length
                )
            for j in range(count):
                overflow |= move_run(
                    cast, along, runs[j], scales[j], out + j * itemsize,
                    whole_length if j < whole_count else 0, length,
                )
        first += length
    return overflow


cdef int move(
    nn_cast cast, Axis* axes, int rank, const char* source, const char* scale, char* out, bint simd
) noexcept nogil:
    cdef Py_ssize_t itemsize = 2 if cast.to_half else 4, whole = 0, row_bytes = itemsize
    cdef int i, fastest = rank - 1, first_across = rank, overflow = 0
    cdef Cursor outer
    for i in range(rank - 1):
        if 0 < llabs(axes[i].source) < llabs(axes[fastest].source):
            fastest = i
    cdef Axis along = axes[fastest]
    # The trailing axes that are contiguous in the output make up its rows.
    while first_across - 1 > fastest and axes[first_across - 1].out == row_bytes:
        first_across -= 1
        row_bytes *= axes[first_across].size
    for i in range(fastest, first_across - 1):
        axes[i] = axes[i + 1]

    cdef bint vector = simd and along.source == cast.itemsize and along.scale in (0, 4)
    cast.scale_step = along.scale != 0
    if vector and along.out == itemsize:
        whole = along.size & ~7
    start_at(&outer, axes, first_across - 1, source, scale, out)
    while True:
        if first_across < rank:
            overflow |= transpose(
                cast, along, axes + first_across, rank - first_across, &outer, vector
            )
        else:
            if whole:
                overflow |= nn_copy_run(cast, outer.source, outer.scale, outer.out, whole)
            overflow |= move_run(
                cast, along, outer.source, outer.scale, outer.out, whole, along.size
            )
        if not advance(&outer):
            return overflow


cdef class Borrowed:
    cdef Py_buffer view

    def __cinit__(self, array, int flags):
        PyObject_GetBuffer(array, &self.view, PyBUF_STRIDES | flags)

    def __dealloc__(self):
        PyBuffer_Release(&self.view)


def gather(source, out, scale=None, bint simd=True):
    """Set `out = source * scale`; return whether a finite value overflowed float16.

    The arrays have any strides. `out` is float32 or float16. `scale` is float32, and may have
    size 1 where the others do not.
    """
    if source.shape != out.shape or (scale is not None and scale.ndim != out.ndim):
        raise ValueError("the arrays differ in shape")
    if (
        source.dtype.char not in STORED
        or out.dtype.char not in "fe"
        or not (source.dtype.isnative and out.dtype.isnative)
        or (scale is not None and scale.dtype != "float32")
    ):
        raise TypeError("unsupported element type")
    if not out.size:
        return False

    cdef Borrowed reading = Borrowed(source, 0), writing = Borrowed(out, PyBUF_WRITABLE)
    cdef Borrowed factors = None if scale is None else Borrowed(scale, 0)
    cdef const char* first_factor = NULL if scale is None else <char*>factors.view.buf
    cdef nn_cast cast = nn_cast(
        STORED[source.dtype.char], reading.view.itemsize, writing.view.itemsize == 2, 0
    )
    cdef Axis axes[MAX_RANK + 1]
    cdef int i, overflow, rank = 0
    for i in range(reading.view.ndim):
        axes[rank] = Axis(
            reading.view.shape[i], reading.view.strides[i], 0, writing.view.strides[i]
        )
        if scale is not None and factors.view.shape[i] != 1:
            if factors.view.shape[i] != axes[rank].size:
                raise ValueError("the scale does not broadcast to the source")
            axes[rank].scale = factors.view.strides[i]
        if axes[rank].size > 1:
            rank += 1
    if rank == 0:
        axes[0], rank = Axis(1, 0, 0, 0), 1
    simd = simd and HAS_SIMD
    with nogil:
        overflow = move(
            cast, axes, rank, <const char*>reading.view.buf, first_factor,
            <char*>writing.view.buf, simd,
        )
    return overflow != 0


def add_products_in_half(
    float[:, :, ::1] sums, const float[:, :, ::1] a, const float[:, :, ::1] b, bint simd=True
):
    """`sums += a @ b` for stacks of matrices, term by term, rounding each sum to float16."""
    cdef Py_ssize_t rows = a.shape[1], terms = a.shape[2], columns = b.shape[2]
    cdef Py_ssize_t matrix, block, chunk, first, length, whole, i, j, k
    cdef float* out
    if (
        (sums.shape[0], sums.shape[1], sums.shape[2]) != (a.shape[0], rows, columns)
        or (b.shape[0], b.shape[1]) != (a.shape[0], terms)
    ):
        raise ValueError("the matrices do not fit each other")
    simd = simd and HAS_SIMD
    with nogil:
        for matrix in range(a.shape[0]):
            for block in range((columns + BLOCK_LENGTH - 1) // BLOCK_LENGTH):
                first = block * BLOCK_LENGTH
                length = min(<Py_ssize_t>BLOCK_LENGTH, columns - first)
                whole = length & ~7 if simd else 0
                for chunk in range((terms + BLOCK_RUNS - 1) // BLOCK_RUNS):
                    for i in range(rows):
                        out = &sums[matrix, i, first]
                        for k in range(chunk * BLOCK_RUNS, min((chunk + 1) * BLOCK_RUNS, terms)):
                            if whole:
                                nn_add_in_half(out, &b[matrix, k, first], a[matrix, i, k], whole)
                            for j in range(whole, length):
                                out[j] = widen(
                                    narrow(out[j] + a[matrix, i, k] * b[matrix, k, first + j])
                                )


cdef class MapGuard:
    """While it lives, a map whose file cannot be read gives zeros in place of SIGBUS."""

    cdef nn_guard* guard

    def __cinit__(self, size_t address, size_t size):
        self.guard = nn_guard_map(<char*>address, size)
        if self.guard == NULL:
            raise MemoryError

    def __dealloc__(self):
        if self.guard != NULL:
            self.guard.start = NULL

    @property
    def has_failed(self):
        return self.guard.has_failed != 0


def read_runs(int file, const int64_t[::1] offsets, unsigned char[:, ::1] rows):
    """Fill each row from its offset in a file; return whether all could be read."""
    cdef Py_ssize_t i, size = rows.shape[1], count = min(offsets.shape[0], rows.shape[0])
    with nogil:
        for i in range(count):
            if nn_read_at(file, &rows[i, 0], size, offsets[i]) != size:
                break
        else:
            i = rows.shape[0]
    return i == rows.shape[0]


def write_rows(int file, int64_t offset, int64_t pitch, const unsigned char[:, :] rows):
    """Write rows `pitch` bytes apart. One thread at a time may call it for a file."""
    cdef Py_ssize_t i, done, step, size = rows.shape[1]
    if rows.shape[0] and size > 1 and rows.strides[1] != 1:
        raise ValueError("the rows are not contiguous")
    with nogil:
        for i in range(rows.shape[0]):
            done = 0
            while done < size:
                step = nn_write_at(file, &rows[i, done], size - done, offset + i * pitch + done)
                if step < 0:
                    with gil:
                        PyErr_SetFromErrno(OSError)
                done += step
