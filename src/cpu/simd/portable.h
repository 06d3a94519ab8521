// The vocabulary of simd.h in plain C, for vectors of four lanes.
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

ALWAYS_INLINE bool vec_has_nan(vec v) { return isunordered(v[0], v[1]) || isunordered(v[2], v[3]); }
ALWAYS_INLINE vec vec_repeat_quad(const void *from) { return vec_load(from); }

ALWAYS_INLINE void vec_interleave_quads(vec rows[QUAD]) { (void)rows; }

ALWAYS_INLINE vec add_pairs(vec a, vec b) {
  return (vec){a[0], a[2], b[0], b[2]} + (vec){a[1], a[3], b[1], b[3]};
}

ALWAYS_INLINE vec vec_sum_quads(const vec rows[QUAD]) {
  return add_pairs(add_pairs(rows[0], rows[1]), add_pairs(rows[2], rows[3]));
}

ALWAYS_INLINE vec vec_transpose_quads(vec v) { return v; }

typedef uint16_t half_bits __attribute__((may_alias));

ALWAYS_INLINE vec vec_from_f16(const void *from) {
  vec v = {0};
  for (int i = 0; i < LANES; i++) v[i] = na_widen_f16(((const half_bits *)from)[i]);
  return v;
}

ALWAYS_INLINE vec vec_from_bf16(const void *from) {
  vec v = {0};
  for (int i = 0; i < LANES; i++) v[i] = na_widen_bf16(((const half_bits *)from)[i]);
  return v;
}

ALWAYS_INLINE void vec_to_f16(void *to, vec v) {
  for (int i = 0; i < LANES; i++) ((half_bits *)to)[i] = na_narrow_f16((float)v[i]);
}

ALWAYS_INLINE void vec_to_bf16(void *to, vec v) {
  for (int i = 0; i < LANES; i++) ((half_bits *)to)[i] = na_narrow_bf16((float)v[i]);
}

#define vec_load_short load_by_halves
#define vec_store_short store_by_halves
