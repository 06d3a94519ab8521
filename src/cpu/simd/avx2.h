// The vocabulary of simd.h for AVX2 with FMA and F16C.
#pragma once

#include <immintrin.h>

enum { REGISTERS = 16 };

ALWAYS_INLINE vec vec_fma(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }
ALWAYS_INLINE vec vec_max(vec a, vec b) { return _mm256_max_ps(a, b); }

ALWAYS_INLINE vec vec_where_less(ivec i, ivec j, vec a, vec b) {
  return _mm256_blendv_ps(b, a, (vec)(i < j));
}

ALWAYS_INLINE bool vec_has_nan(vec v) {
  return _mm256_movemask_ps(_mm256_cmp_ps(v, v, _CMP_UNORD_Q));
}
ALWAYS_INLINE vec vec_repeat_quad(const void *from) {
  return (vec)_mm256_broadcastsi128_si256(_mm_loadu_si128(from));
}

ALWAYS_INLINE void vec_interleave_quads(vec rows[QUAD]) {
  const vec a = rows[0], b = rows[1], c = rows[2], d = rows[3];
  rows[0] = _mm256_permute2f128_ps(a, b, 0x20);
  rows[1] = _mm256_permute2f128_ps(c, d, 0x20);
  rows[2] = _mm256_permute2f128_ps(a, b, 0x31);
  rows[3] = _mm256_permute2f128_ps(c, d, 0x31);
}

// Within each half.
ALWAYS_INLINE vec add_pairs(vec a, vec b) {
  return _mm256_shuffle_ps(a, b, 0x88) + _mm256_shuffle_ps(a, b, 0xdd);
}

ALWAYS_INLINE vec vec_sum_quads(const vec rows[QUAD]) {
  return add_pairs(add_pairs(rows[0], rows[1]), add_pairs(rows[2], rows[3]));
}

ALWAYS_INLINE vec vec_transpose_quads(vec v) {
  return _mm256_permutevar8x32_ps(v, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

ALWAYS_INLINE vec vec_from_f16(const void *from) { return _mm256_cvtph_ps(_mm_loadu_si128(from)); }

ALWAYS_INLINE void vec_to_f16(void *to, vec v) {
  _mm_storeu_si128(to, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

ALWAYS_INLINE vec vec_from_bf16(const void *from) {
  return (vec)((bits_vec)_mm256_cvtepu16_epi32(_mm_loadu_si128(from)) << 16);
}

ALWAYS_INLINE void vec_to_bf16(void *to, vec v) {
  const __m256i words = (__m256i)round_to_bf16(v);
  _mm_storeu_si128(
      to, _mm_packus_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1)));
}

#define vec_load_short load_by_halves
#define vec_store_short store_by_halves
