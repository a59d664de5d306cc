# Rounds weights to small integers, and packs those of four bits.

from libc.float cimport FLT_MAX, FLT_MIN
from libc.math cimport copysignf


def round_blocks(
    const float[:, ::1] rows, Py_ssize_t block, int bits,
    signed char[:, ::1] integers, float[:, ::1] scales,
):
    """Fill in each block's scale, and its numbers in such steps. Return whether all were finite.

    Eight bits run from -127 to 127. Four give -8 to the largest number, so a scale may be negative.
    """
    cdef Py_ssize_t row, index, i, count, width = rows.shape[1]
    cdef const float* source
    cdef signed char* out
    cdef float scale, inverse, steps
    cdef uint32_t largest, magnitude
    cdef int whole, high = (1 << bits - 1) - 1
    if block < 1 or bits not in (4, 8):
        raise ValueError("there is no such quantisation")
    if (
        (integers.shape[0], integers.shape[1]) != (rows.shape[0], width)
        or (scales.shape[0], scales.shape[1]) != (rows.shape[0], (width + block - 1) // block)
    ):
        raise ValueError("the shapes do not match")
    with nogil:
        for row in range(rows.shape[0]):
            for index in range(scales.shape[1]):
                source, out = &rows[row, index * block], &integers[row, index * block]
                count = min(block, width - index * block)
                largest = 0
                for i in range(count):  # as integers, which vectorises and ranks NaN highest
                    memcpy(&magnitude, &source[i], 4)
                    largest = max(largest, magnitude & 0x7FFFFFFFu)
                memcpy(&scale, &largest, 4)
                if not scale <= FLT_MAX:
                    with gil:
                        return False
                if bits == 8:
                    scale /= 127
                else:
                    i = 0
                    while fabsf(source[i]) != scale:
                        i += 1
                    scale = source[i] / -8
                if fabsf(scale) < FLT_MIN:  # runtimes divide by it
                    scale = FLT_MIN
                scales[row, index], inverse = scale, 1 / scale
                for i in range(count):
                    steps = source[i] * inverse
                    whole = <int>(steps + copysignf(0.5, steps))
                    out[i] = <signed char>min(whole, high)
    return True


def pack_nibbles(const signed char[:, ::1] integers, int zero, unsigned char[:, ::1] out):
    """Two numbers in a byte, the first in its low half, each plus `zero`. Zeros fill longer rows."""
    cdef Py_ssize_t row, i, width = integers.shape[1]
    cdef int low, high
    if out.shape[0] != integers.shape[0] or 2 * out.shape[1] < width:
        raise ValueError("the shapes do not match")
    with nogil:
        for row in range(out.shape[0]):
            for i in range(out.shape[1]):
                low = integers[row, 2 * i] if 2 * i < width else 0
                high = integers[row, 2 * i + 1] if 2 * i + 1 < width else 0
                out[row, i] = (low + zero) & 15 | ((high + zero) & 15) << 4
