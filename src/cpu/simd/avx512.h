// The vocabulary of simd.h for AVX-512 F, VL, BW and DQ.
#pragma once

#include <immintrin.h>

enum { REGISTERS = 32 };

ALWAYS_INLINE vec vec_fma(vec a, vec b, vec c) { return _mm512_fmadd_ps(a, b, c); }
ALWAYS_INLINE vec vec_max(vec a, vec b) { return _mm512_max_ps(a, b); }

ALWAYS_INLINE vec vec_where_less(ivec i, ivec j, vec a, vec b) {
  return _mm512_mask_blend_ps(_mm512_cmpgt_epi32_mask((__m512i)j, (__m512i)i), b, a);
}

// Interleaving row i with row i + 8 rotates the bits of (row, lane) by one; four rounds swap them.
ALWAYS_INLINE void vec_transpose(vec rows[LANES]) {
  const ivec low = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
  UNROLL
  for (int round = 0; round < 4; round++) {
    vec mixed[LANES];
    UNROLL
    for (int i = 0; i < LANES; i++) {
      mixed[i] = _mm512_permutex2var_ps(rows[i / 2], (__m512i)(low + i % 2 * 8), rows[i / 2 + 8]);
    }
    UNROLL
    for (int i = 0; i < LANES; i++) rows[i] = mixed[i];
  }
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

ALWAYS_INLINE void copy_short(char *to, const char *from, int bytes) {
  const __mmask32 words = (UINT32_C(1) << bytes / 2) - 1;
  _mm512_mask_storeu_epi16(to, words, _mm512_maskz_loadu_epi16(words, from));
}
