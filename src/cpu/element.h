// Single elements of any dtype, in host memory.
#pragma once

#include "nearattn.h"
#include "tiled/half.h"

static inline double na_read_element(int dtype, const char *address) {
  switch (dtype) {
    case NEARATTN_FLOAT32:
      return *(const float *)address;
    case NEARATTN_FLOAT16:
      return na_widen_f16(*(const uint16_t *)address);
    case NEARATTN_BFLOAT16:
      return na_widen_bf16(*(const uint16_t *)address);
    default:
      return *(const double *)address;
  }
}

static inline void na_write_element(int dtype, char *address, double value) {
  switch (dtype) {
    case NEARATTN_FLOAT32:
      *(float *)address = (float)value;
      break;
    case NEARATTN_FLOAT16:
      *(uint16_t *)address = na_narrow_f16((float)value);
      break;
    case NEARATTN_BFLOAT16:
      *(uint16_t *)address = na_narrow_bf16((float)value);
      break;
    default:
      *(double *)address = value;
  }
}
