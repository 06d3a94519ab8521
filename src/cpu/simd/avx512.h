// The vocabulary of simd.h for AVX-512 F, VL, BW and DQ.
#pragma once

#include <immintrin.h>

enum { REGISTERS = 32 };

ALWAYS_INLINE vec vec_fma(vec a, vec b, vec c) { return _mm512_fmadd_ps(a, b, c); }
ALWAYS_INLINE vec vec_max(vec a, vec b) { return _mm512_max_ps(a, b); }

ALWAYS_INLINE vec vec_where_less(ivec i, ivec j, vec a, vec b) {
  return _mm512_mask_blend_ps(_mm512_cmpgt_epi32_mask((__m512i)j, (__m512i)i), b, a);
}

ALWAYS_INLINE bool vec_has_nan(vec v) { return _mm512_cmp_ps_mask(v, v, _CMP_UNORD_Q); }
ALWAYS_INLINE vec vec_repeat_quad(const void *from) {
  return (vec)_mm512_broadcast_i32x4(_mm_loadu_si128(from));
}

// Unzipping by quads twice is a transposition.
ALWAYS_INLINE void vec_interleave_quads(vec rows[QUAD]) {
  UNROLL
  for (int round = 0; round < 2; round++) {
    const vec a = rows[0], b = rows[1], c = rows[2], d = rows[3];
    rows[0] = _mm512_shuffle_f32x4(a, b, 0x88);
    rows[1] = _mm512_shuffle_f32x4(c, d, 0x88);
    rows[2] = _mm512_shuffle_f32x4(a, b, 0xdd);
    rows[3] = _mm512_shuffle_f32x4(c, d, 0xdd);
  }
}

// Within each quad.
ALWAYS_INLINE vec add_pairs(vec a, vec b) {
  return _mm512_shuffle_ps(a, b, 0x88) + _mm512_shuffle_ps(a, b, 0xdd);
}

ALWAYS_INLINE vec vec_sum_quads(const vec rows[QUAD]) {
  return add_pairs(add_pairs(rows[0], rows[1]), add_pairs(rows[2], rows[3]));
}

ALWAYS_INLINE vec vec_transpose_quads(vec v) {
  const ivec order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  return _mm512_permutexvar_ps((__m512i)order, v);
}

ALWAYS_INLINE vec vec_from_f16(const void *from) {
  return _mm512_cvtph_ps(_mm256_loadu_si256(from));
}

ALWAYS_INLINE void vec_to_f16(void *to, vec v) {
  _mm256_storeu_si256(to, _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

ALWAYS_INLINE vec vec_from_bf16(const void *from) {
  return (vec)((bits_vec)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from)) << 16);
}

ALWAYS_INLINE void vec_to_bf16(void *to, vec v) {
  _mm256_storeu_si256(to, _mm512_cvtepi32_epi16((__m512i)round_to_bf16(v)));
}

ALWAYS_INLINE __mmask32 first_words(int bytes) {
  return (__mmask32)((UINT64_C(1) << bytes / 2) - 1);
}

ALWAYS_INLINE vec vec_load_short(const char *from, int bytes) {
  return (vec)_mm512_maskz_loadu_epi16(first_words(bytes), from);
}

ALWAYS_INLINE void vec_store_short(char *to, vec v, int bytes) {
  _mm512_mask_storeu_epi16(to, first_words(bytes), (__m512i)v);
}

#ifdef __AVX512BF16__
#define HAS_BF16_DOTS 1

ALWAYS_INLINE vec vec_dot_bf16(vec a, vec b, vec c) {
  return _mm512_dpbf16_ps(c, (__m512bh)a, (__m512bh)b);
}

// Only AMD's cores are reported to do one of these sooner than two multiply-adds.
static bool dots_bf16(void) {
  return __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd");
}
#endif
