/* Eight float32 numbers in one AVX2 register. Not every x86-64 processor has one. */
#pragma once
#include <immintrin.h>

#if defined(_MSC_VER) && !defined(__clang__)
#include <intrin.h>
#define NN_TARGET
static int nn_has_simd(void) {
    int basic[4], extended[4];
    __cpuid(basic, 1);
    __cpuidex(extended, 7, 0);
    int os_saves_avx = (basic[2] >> 27 & 1) && (_xgetbv(0) & 6) == 6;
    return os_saves_avx && (basic[2] >> 29 & 1) && (extended[1] >> 5 & 1);
}
#else
#include <cpuid.h>
#define NN_TARGET __attribute__((target("avx2,f16c")))
static int nn_has_simd(void) {
    unsigned a, b, c, d;
    return __builtin_cpu_supports("avx2") && __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
}
#endif

typedef __m256 nn_vector;

#define nn_prefetch(at) _mm_prefetch(at, _MM_HINT_T1)

NN_INLINE nn_vector nn_load_float32(const char *from) {
    return _mm256_loadu_ps((const float *)from);
}

NN_INLINE nn_vector nn_load_float16(const char *from) {
    return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)from));
}

NN_INLINE nn_vector nn_load_bfloat16(const char *from) {
    __m256i bits = _mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)from));
    return _mm256_castsi256_ps(_mm256_slli_epi32(bits, 16));
}

NN_INLINE nn_vector nn_load_float64(const char *from) {
    return _mm256_set_m128(_mm256_cvtpd_ps(_mm256_loadu_pd((const double *)(from + 32))),
                           _mm256_cvtpd_ps(_mm256_loadu_pd((const double *)from)));
}

NN_INLINE nn_vector nn_repeat(float number) { return _mm256_set1_ps(number); }

NN_INLINE nn_vector nn_multiply(nn_vector a, nn_vector b) { return _mm256_mul_ps(a, b); }

NN_INLINE nn_vector nn_add(nn_vector a, nn_vector b) { return _mm256_add_ps(a, b); }

NN_INLINE nn_vector nn_round_to_half(nn_vector v) {
    return _mm256_cvtph_ps(_mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

NN_INLINE void nn_store_float32(char *to, nn_vector v) { _mm256_storeu_ps((float *)to, v); }

NN_INLINE void nn_store_float16(char *to, nn_vector v) {
    _mm_storeu_si128((__m128i *)to, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

/* Non-zero if low <= |x| < high for some x. */
NN_INLINE int nn_any_size_in(nn_vector v, float low, float high) {
    __m256 size = _mm256_andnot_ps(_mm256_set1_ps(-0.0f), v);
    return _mm256_movemask_ps(_mm256_and_ps(_mm256_cmp_ps(size, _mm256_set1_ps(low), _CMP_GE_OQ),
                                            _mm256_cmp_ps(size, _mm256_set1_ps(high), _CMP_LT_OQ)));
}

NN_INLINE void nn_transpose_8x8(nn_vector v[8]) {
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
