/* The vector steps of the weight kernel. Loops and edges are in kernels.pyx.
 *
 * Each function loads eight stored numbers at a time as float32, multiplies by a scale if there is
 * one, and stores float32 or float16. It returns non-zero if a finite value overflowed float16.
 * Counts are multiples of 8. Nothing needs to be aligned. */
#pragma once
#include <stddef.h>

enum { NN_FLOAT32, NN_FLOAT16, NN_BFLOAT16, NN_FLOAT64 };

#define NN_HALF_OVERFLOW 65520.0f /* the smallest value that rounds to infinity */

typedef struct {
    int stored;           /* NN_FLOAT32, ... */
    ptrdiff_t itemsize;   /* of the stored type */
    int to_half;
    int scale_step;       /* 0: one factor for a whole run; 1: one for each element */
} nn_cast;

#if defined(__x86_64__) || defined(_M_X64)
#include <immintrin.h>
#include <math.h>

#if defined(_MSC_VER) && !defined(__clang__)
#include <intrin.h>
#define NN_VECTOR static
#define NN_INLINE static __forceinline
static int nn_has_simd(void) {
    int basic[4], extended[4];
    __cpuid(basic, 1);
    __cpuidex(extended, 7, 0);
    int os_saves_avx = (basic[2] >> 27 & 1) && (_xgetbv(0) & 6) == 6;
    return os_saves_avx && (basic[2] >> 29 & 1) && (extended[1] >> 5 & 1);
}
#else
#include <cpuid.h>
#define NN_VECTOR static __attribute__((target("avx2,f16c")))
#define NN_INLINE NN_VECTOR inline __attribute__((always_inline))
static int nn_has_simd(void) {
    unsigned a, b, c, d;
    return __builtin_cpu_supports("avx2") && __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
}
#endif

NN_INLINE __m256 nn_load(nn_cast cast, const char *run, const float *scale, ptrdiff_t at) {
    const char *from = run + at * cast.itemsize;
    __m256 v;
    if (cast.stored == NN_FLOAT32)
        v = _mm256_loadu_ps((const float *)from);
    else if (cast.stored == NN_FLOAT16)
        v = _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)from));
    else if (cast.stored == NN_BFLOAT16)
        v = _mm256_castsi256_ps(
            _mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)from)), 16));
    else
        v = _mm256_set_m128(_mm256_cvtpd_ps(_mm256_loadu_pd((const double *)from + 4)),
                            _mm256_cvtpd_ps(_mm256_loadu_pd((const double *)from)));
    if (!scale) return v;
    return _mm256_mul_ps(v, cast.scale_step ? _mm256_loadu_ps(scale + at) : _mm256_set1_ps(*scale));
}

NN_INLINE int nn_store(nn_cast cast, char *row, ptrdiff_t at, __m256 v) {
    if (!cast.to_half) {
        _mm256_storeu_ps((float *)row + at, v);
        return 0;
    }
    _mm_storeu_si128((__m128i *)(row + 2 * at), _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
    __m256 size = _mm256_andnot_ps(_mm256_set1_ps(-0.0f), v);
    return _mm256_movemask_ps(
        _mm256_and_ps(_mm256_cmp_ps(size, _mm256_set1_ps(NN_HALF_OVERFLOW), _CMP_GE_OQ),
                      _mm256_cmp_ps(size, _mm256_set1_ps(INFINITY), _CMP_LT_OQ)));
}

NN_INLINE void nn_transpose_8x8(__m256 v[8]) {
    __m256 pairs[8], quads[8];
    for (int i = 0; i < 8; i += 2) {
        pairs[i] = _mm256_unpacklo_ps(v[i], v[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_ps(v[i], v[i + 1]);
    }
    for (int i = 0; i < 8; i += 4)
        for (int j = 0; j < 2; j++) {
            quads[i + 2 * j] = _mm256_shuffle_ps(pairs[i + j], pairs[i + j + 2], 0x44);
            quads[i + 2 * j + 1] = _mm256_shuffle_ps(pairs[i + j], pairs[i + j + 2], 0xEE);
        }
    for (int i = 0; i < 4; i++) {
        v[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
        v[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
    }
}

/* out[i] = run[i] * scale */
NN_VECTOR int nn_copy_run(nn_cast cast, const char *run, const float *scale, char *out,
                          ptrdiff_t length) {
    int overflow = 0;
    for (ptrdiff_t i = 0; i < length; i += 8)
        overflow |= nn_store(cast, out, i, nn_load(cast, run, scale, i));
    return overflow;
}

/* out[i][j] = runs[j][i] * scale, where rows of `out` are `pitch` bytes apart */
NN_VECTOR int nn_transpose_runs(nn_cast cast, const char **runs, const float **scales,
                                ptrdiff_t count, char *out, ptrdiff_t pitch, ptrdiff_t length) {
    int overflow = 0, out_itemsize = cast.to_half ? 2 : 4;
    for (ptrdiff_t i = 0; i < length; i += 8)
        for (ptrdiff_t j = 0; j < count; j += 8) {
            __m256 v[8];
            /* There are too many streams on either side for the processor to follow by itself. */
            for (int k = 0; k < 8; k++) {
                v[k] = nn_load(cast, runs[j + k], scales[j + k], i);
                if (i & 8) _mm_prefetch(runs[j + k] + (i + 24) * cast.itemsize, _MM_HINT_T1);
                if (j & 8) _mm_prefetch(out + (i + k + 8) * pitch + j * out_itemsize, _MM_HINT_T1);
            }
            nn_transpose_8x8(v);
            for (int k = 0; k < 8; k++) overflow |= nn_store(cast, out + (i + k) * pitch, j, v[k]);
        }
    return overflow;
}

#else /* No vector path: kernels.pyx does all the work and never calls the two below. */
static int nn_has_simd(void) { return 0; }
#define nn_copy_run(...) 0
#define nn_transpose_runs(...) 0
#endif
