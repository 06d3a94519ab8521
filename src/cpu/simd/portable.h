// The vocabulary of simd.h in plain C, for any width.
#pragma once

enum { REGISTERS = 16 };

ALWAYS_INLINE vec vec_fma(vec a, vec b, vec c) { return a * b + c; }

ALWAYS_INLINE vec vec_select(ivec mask, vec a, vec b) {
  return (vec)((mask & (ivec)a) | (~mask & (ivec)b));
}
ALWAYS_INLINE vec vec_max(vec a, vec b) { return vec_select((ivec)(a > b), a, b); }
ALWAYS_INLINE vec vec_where_less(ivec i, ivec j, vec a, vec b) {
  return vec_select((ivec)(i < j), a, b);
}

ALWAYS_INLINE void vec_transpose(vec rows[LANES]) {
  real columns[LANES][LANES];
  UNROLL
  for (int i = 0; i < LANES; i++) {
    UNROLL
    for (int j = 0; j < LANES; j++) columns[i][j] = rows[j][i];
  }
  UNROLL
  for (int i = 0; i < LANES; i++) rows[i] = vec_load(columns[i]);
}

ALWAYS_INLINE vec vec_from_f16(const void *from) {
  vec v = {0};
  for (int i = 0; i < LANES; i++) v[i] = na_widen_f16(((const uint16_t *)from)[i]);
  return v;
}

ALWAYS_INLINE vec vec_from_bf16(const void *from) {
  vec v = {0};
  for (int i = 0; i < LANES; i++) v[i] = na_widen_bf16(((const uint16_t *)from)[i]);
  return v;
}

ALWAYS_INLINE void vec_to_f16(void *to, vec v) {
  for (int i = 0; i < LANES; i++) ((uint16_t *)to)[i] = na_narrow_f16((float)v[i]);
}

ALWAYS_INLINE void vec_to_bf16(void *to, vec v) {
  for (int i = 0; i < LANES; i++) ((uint16_t *)to)[i] = na_narrow_bf16((float)v[i]);
}

#define copy_short copy_by_halves
