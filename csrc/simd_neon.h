/* Eight float32 numbers in two NEON registers. Every arm64 processor has all that is used here.
 *
 * Memory is read and written as bytes, which need no alignment. Vectors are touched by intrinsics
 * only, since MSVC has no operators, casts or initialisers for them. */
#pragma once
#include <arm_neon.h>

#if defined(_MSC_VER) && !defined(__clang__)
#include <intrin.h>
#define nn_prefetch(at) __prefetch(at)
#define nn_as_halves(bits) (bits) /* all vectors of one width are one type there */
#define nn_as_bits(halves) (halves)
#else
#define nn_prefetch(at) __builtin_prefetch(at, 0, 2)
#define nn_as_halves vreinterpret_f16_u16
#define nn_as_bits vreinterpret_u16_f16
#endif

#define NN_TARGET
static int nn_has_simd(void) { return 1; }

typedef struct {
    float32x4_t low, high;
} nn_vector;

NN_INLINE nn_vector nn_join(float32x4_t low, float32x4_t high) {
    nn_vector v;
    v.low = low;
    v.high = high;
    return v;
}

NN_INLINE uint8x16_t nn_bytes(const char *from) { return vld1q_u8((const uint8_t *)from); }

NN_INLINE nn_vector nn_load_float32(const char *from) {
    return nn_join(vreinterpretq_f32_u8(nn_bytes(from)), vreinterpretq_f32_u8(nn_bytes(from + 16)));
}

NN_INLINE nn_vector nn_load_float16(const char *from) {
    uint16x8_t bits = vreinterpretq_u16_u8(nn_bytes(from));
    return nn_join(vcvt_f32_f16(nn_as_halves(vget_low_u16(bits))),
                   vcvt_f32_f16(nn_as_halves(vget_high_u16(bits))));
}

NN_INLINE nn_vector nn_load_bfloat16(const char *from) {
    uint16x8_t bits = vreinterpretq_u16_u8(nn_bytes(from)), zeros = vdupq_n_u16(0);
    return nn_join(vreinterpretq_f32_u16(vzip1q_u16(zeros, bits)),
                   vreinterpretq_f32_u16(vzip2q_u16(zeros, bits)));
}

NN_INLINE float32x4_t nn_four_float64(const char *from) {
    float64x2_t low = vreinterpretq_f64_u8(nn_bytes(from));
    float64x2_t high = vreinterpretq_f64_u8(nn_bytes(from + 16));
    return vcvt_high_f32_f64(vcvt_f32_f64(low), high);
}

NN_INLINE nn_vector nn_load_float64(const char *from) {
    return nn_join(nn_four_float64(from), nn_four_float64(from + 32));
}

NN_INLINE nn_vector nn_repeat(float number) {
    return nn_join(vdupq_n_f32(number), vdupq_n_f32(number));
}

NN_INLINE nn_vector nn_multiply(nn_vector a, nn_vector b) {
    return nn_join(vmulq_f32(a.low, b.low), vmulq_f32(a.high, b.high));
}

NN_INLINE nn_vector nn_add(nn_vector a, nn_vector b) {
    return nn_join(vaddq_f32(a.low, b.low), vaddq_f32(a.high, b.high));
}

NN_INLINE nn_vector nn_round_to_half(nn_vector v) {
    return nn_join(vcvt_f32_f16(vcvt_f16_f32(v.low)), vcvt_f32_f16(vcvt_f16_f32(v.high)));
}

NN_INLINE void nn_store_float32(char *to, nn_vector v) {
    vst1q_u8((uint8_t *)to, vreinterpretq_u8_f32(v.low));
    vst1q_u8((uint8_t *)to + 16, vreinterpretq_u8_f32(v.high));
}

NN_INLINE void nn_store_float16(char *to, nn_vector v) {
    uint16x4_t low = nn_as_bits(vcvt_f16_f32(v.low));
    uint16x4_t high = nn_as_bits(vcvt_f16_f32(v.high));
    vst1q_u8((uint8_t *)to, vreinterpretq_u8_u16(vcombine_u16(low, high)));
}

NN_INLINE uint32x4_t nn_sizes_in(float32x4_t x, float low, float high) {
    float32x4_t size = vabsq_f32(x);
    return vandq_u32(vcgeq_f32(size, vdupq_n_f32(low)), vcltq_f32(size, vdupq_n_f32(high)));
}

/* Non-zero if low <= |x| < high for some x. */
NN_INLINE int nn_any_size_in(nn_vector v, float low, float high) {
    uint32x4_t found = vorrq_u32(nn_sizes_in(v.low, low, high), nn_sizes_in(v.high, low, high));
    return vmaxvq_u32(found) != 0;
}

/* Two rounds of interleaving turn four rows into four columns. */
NN_INLINE void nn_transpose_4x4(float32x4_t rows[4]) {
    float32x4_t a = vzip1q_f32(rows[0], rows[2]), b = vzip1q_f32(rows[1], rows[3]);
    float32x4_t c = vzip2q_f32(rows[0], rows[2]), d = vzip2q_f32(rows[1], rows[3]);
    rows[0] = vzip1q_f32(a, b);
    rows[1] = vzip2q_f32(a, b);
    rows[2] = vzip1q_f32(c, d);
    rows[3] = vzip2q_f32(c, d);
}

NN_INLINE void nn_transpose_8x8(nn_vector v[8]) {
    float32x4_t low[8], high[8];
    for (int i = 0; i < 8; i++) {
        low[i] = v[i].low;
        high[i] = v[i].high;
    }
    for (int i = 0; i < 8; i += 4) {
        nn_transpose_4x4(low + i);
        nn_transpose_4x4(high + i);
    }
    for (int i = 0; i < 4; i++) {
        v[i] = nn_join(low[i], low[i + 4]);
        v[i + 4] = nn_join(high[i], high[i + 4]);
    }
}
