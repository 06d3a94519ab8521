// The vocabulary of simd.h for AVX2 with FMA and F16C.
#pragma once

#include <immintrin.h>

enum { REGISTERS = 16 };

ALWAYS_INLINE vec vec_fma(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }
ALWAYS_INLINE vec vec_max(vec a, vec b) { return _mm256_max_ps(a, b); }

ALWAYS_INLINE vec vec_where_less(ivec i, ivec j, vec a, vec b) {
  return _mm256_blendv_ps(b, a, (vec)(i < j));
}

ALWAYS_INLINE void vec_transpose(vec rows[LANES]) {
  vec pairs[LANES], quads[LANES];
  UNROLL
  for (int i = 0; i < LANES; i += 2) {
    pairs[i] = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
    pairs[i + 1] = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
  }
  UNROLL
  for (int i = 0; i < LANES; i += 2) {
    const int from = i / 4 * 4 + i % 4 / 2;
    quads[i] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0x44);
    quads[i + 1] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0xee);
  }
  UNROLL
  for (int i = 0; i < 4; i++) {
    rows[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
    rows[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
  }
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

#define copy_short copy_by_halves
