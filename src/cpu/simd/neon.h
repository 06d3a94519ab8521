// The vocabulary of simd.h for AArch64 NEON.
#pragma once

#include <arm_neon.h>

enum { REGISTERS = 32 };

ALWAYS_INLINE vec vec_fma(vec a, vec b, vec c) { return vfmaq_f32(c, a, b); }
ALWAYS_INLINE vec vec_max(vec a, vec b) { return vmaxq_f32(a, b); }
ALWAYS_INLINE vec vec_where_less(ivec i, ivec j, vec a, vec b) {
  return vbslq_f32(vcltq_s32(i, j), a, b);
}

ALWAYS_INLINE bool vec_has_nan(vec v) { return isnan(vmaxvq_f32(v)); }
ALWAYS_INLINE vec vec_repeat_quad(const void *from) { return vec_load(from); }

ALWAYS_INLINE void vec_interleave_quads(vec rows[QUAD]) { (void)rows; }

ALWAYS_INLINE vec vec_sum_quads(const vec rows[QUAD]) {
  return vpaddq_f32(vpaddq_f32(rows[0], rows[1]), vpaddq_f32(rows[2], rows[3]));
}

ALWAYS_INLINE vec vec_transpose_quads(vec v) { return v; }

ALWAYS_INLINE vec vec_from_f16(const void *from) {
  return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
}
ALWAYS_INLINE void vec_to_f16(void *to, vec v) {
  vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(v)));
}

ALWAYS_INLINE vec vec_from_bf16(const void *from) {
  return vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(from), 16));
}
ALWAYS_INLINE void vec_to_bf16(void *to, vec v) { vst1_u16(to, vmovn_u32(round_to_bf16(v))); }

#define vec_load_short load_by_halves
#define vec_store_short store_by_halves
