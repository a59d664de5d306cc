/* The vector steps of the kernels. Outer loops and edges are in kernels.pyx, and each
 * architecture's header has only its intrinsics.
 *
 * Those that move weights load eight stored numbers at a time as float32, multiply by a scale if
 * there is one, store float32 or float16, and return non-zero if a finite value overflowed float16.
 * Counts are multiples of 8. Nothing needs to be aligned. */
#pragma once
#include <math.h>
#include <stddef.h>
#include <string.h>

enum { NN_FLOAT32, NN_FLOAT16, NN_BFLOAT16, NN_FLOAT64 };

#define NN_HALF_OVERFLOW 65520.0f /* the smallest value that rounds to infinity */

typedef struct {
    int stored;           /* NN_FLOAT32, ... */
    ptrdiff_t itemsize;   /* of the stored type */
    int to_half;
    int scale_step;       /* 0: one factor for a whole run; 1: one for each element */
} nn_cast;

#if defined(_MSC_VER) && !defined(__clang__)
#define NN_INLINE static __forceinline
#else
#define NN_INLINE static NN_TARGET inline __attribute__((always_inline))
#endif

#if defined(__x86_64__) || defined(_M_X64)
#include "simd_avx2.h"
#elif defined(__AARCH64EL__) || defined(_M_ARM64)
#include "simd_neon.h"
#endif

#ifdef NN_TARGET

NN_INLINE nn_vector nn_load(nn_cast cast, const char *run, const char *scale, ptrdiff_t at) {
    const char *from = run + at * cast.itemsize;
    nn_vector v;
    float factor;
    if (cast.stored == NN_FLOAT32)
        v = nn_load_float32(from);
    else if (cast.stored == NN_FLOAT16)
        v = nn_load_float16(from);
    else if (cast.stored == NN_BFLOAT16)
        v = nn_load_bfloat16(from);
    else
        v = nn_load_float64(from);
    if (!scale) return v;
    if (cast.scale_step) return nn_multiply(v, nn_load_float32(scale + 4 * at));
    memcpy(&factor, scale, 4);
    return nn_multiply(v, nn_repeat(factor));
}

NN_INLINE int nn_store(nn_cast cast, char *row, ptrdiff_t at, nn_vector v) {
    if (!cast.to_half) {
        nn_store_float32(row + 4 * at, v);
        return 0;
    }
    nn_store_float16(row + 2 * at, v);
    return nn_any_size_in(v, NN_HALF_OVERFLOW, INFINITY);
}

/* out[i] = run[i] * scale */
static NN_TARGET int nn_copy_run(nn_cast cast, const char *run, const char *scale, char *out,
                                 ptrdiff_t length) {
    int overflow = 0;
    for (ptrdiff_t i = 0; i < length; i += 8)
        overflow |= nn_store(cast, out, i, nn_load(cast, run, scale, i));
    return overflow;
}

/* out[i][j] = runs[j][i] * scale, where rows of `out` are `pitch` bytes apart */
static NN_TARGET int nn_transpose_runs(nn_cast cast, const char **runs, const char **scales,
                                       ptrdiff_t count, char *out, ptrdiff_t pitch,
                                       ptrdiff_t length) {
    int overflow = 0, out_itemsize = cast.to_half ? 2 : 4;
    /* A whole cache line of each run at a time, since the next runs may evict it. */
    for (ptrdiff_t line = 0; line < length; line += 16)
        for (ptrdiff_t j = 0; j < count; j += 8) {
            /* There are too many streams on either side for the processor to follow by itself. */
            for (int k = 0; k < 8; k++) {
                nn_prefetch(runs[j + k] + (line + 32) * cast.itemsize);
                nn_prefetch(out + (line + 16 + (j & 8) + k) * pitch + j * out_itemsize);
            }
            for (ptrdiff_t i = line; i < line + 16 && i < length; i += 8) {
                nn_vector v[8];
                for (int k = 0; k < 8; k++) v[k] = nn_load(cast, runs[j + k], scales[j + k], i);
                nn_transpose_8x8(v);
                for (int k = 0; k < 8; k++)
                    overflow |= nn_store(cast, out + (i + k) * pitch, j, v[k]);
            }
        }
    return overflow;
}

/* sums[i] = float16(sums[i] + run[i] * factor) */
static NN_TARGET void nn_add_in_half(float *sums, const float *run, float factor, ptrdiff_t length) {
    for (ptrdiff_t i = 0; i < length; i += 8) {
        nn_vector terms = nn_multiply(nn_load_float32((const char *)(run + i)), nn_repeat(factor));
        nn_vector exact = nn_add(nn_load_float32((const char *)(sums + i)), terms);
        nn_store_float32((char *)(sums + i), nn_round_to_half(exact));
    }
}

#else /* No vector path: kernels.pyx does all the work and never calls the functions below. */
static int nn_has_simd(void) { return 0; }
#define nn_copy_run(...) 0
#define nn_transpose_runs(...) 0
#define nn_add_in_half(...) (void)0
#endif
