// Moves a token's row between its tensor and scratch, where it is reals padded to whole vectors.
#pragma once

#include "cpu/element.h"
#include "cpu/simd.h"
#include "tiled/pass.h"

enum { REAL_DTYPE = NA_REAL_BYTES == 4 ? NEARATTN_FLOAT32 : NEARATTN_FLOAT64 };

// Calls function(dtype, ...) with the dtype as a constant.
#define WITH_DTYPE(dtype, function, ...)                                                 \
  (NA_REAL_BYTES == 8 || (dtype) == REAL_DTYPE ? function(REAL_DTYPE, __VA_ARGS__)       \
   : (dtype) == NEARATTN_FLOAT16               ? function(NEARATTN_FLOAT16, __VA_ARGS__) \
                                               : function(NEARATTN_BFLOAT16, __VA_ARGS__))

ALWAYS_INLINE real load_element(int dtype, const char *address) {
  return (real)na_read_element(dtype, address);
}
ALWAYS_INLINE void store_element(int dtype, char *address, real value) {
  na_write_element(dtype, address, value);
}

ALWAYS_INLINE vec load_elements(int dtype, const char *from) {
  return dtype == REAL_DTYPE         ? vec_load(from)
         : dtype == NEARATTN_FLOAT16 ? vec_from_f16(from)
                                     : vec_from_bf16(from);
}

ALWAYS_INLINE void store_elements(int dtype, char *to, vec v) {
  if (dtype == REAL_DTYPE) {
    vec_store(to, v);
  } else if (dtype == NEARATTN_FLOAT16) {
    vec_to_f16(to, v);
  } else {
    vec_to_bf16(to, v);
  }
}

ALWAYS_INLINE void copy_bytes(char *to, const char *from, int bytes) {
  if (bytes < VECTOR_BYTES) {
    copy_short(to, from, bytes);
    return;
  }
  const int last = bytes - VECTOR_BYTES;
  for (int i = 0; i < last; i += VECTOR_BYTES) vec_store(to + i, vec_load(from + i));
  vec_store(to + last, vec_load(from + last));
}

// `count` elements, `stride` bytes apart. A row that does not fill its last vector overlaps it with
// the one before, so that no byte outside the row is touched.
ALWAYS_INLINE void load_row(int dtype, real *to, const char *from, int count, int64_t stride) {
  const int size = na_element_size(dtype), last = count - LANES;
  if (count % LANES) vec_store(to + count / LANES * LANES, vec_splat(0));
  if (stride != size) {
    for (int i = 0; i < count; i++) to[i] = load_element(dtype, from + i * stride);
  } else if (last >= 0) {
    for (int i = 0; i < last; i += LANES) vec_store(to + i, load_elements(dtype, from + i * size));
    vec_store(to + last, load_elements(dtype, from + last * size));
  } else {
    copy_short((char *)to, from, count * size);
    if (dtype != REAL_DTYPE) vec_store(to, load_elements(dtype, (char *)to));
  }
}

ALWAYS_INLINE void store_row(int dtype, char *to, const real *from, int count, int64_t stride,
                             real factor) {
  const int size = na_element_size(dtype), last = count - LANES;
  if (stride != size) {
    for (int i = 0; i < count; i++) store_element(dtype, to + i * stride, from[i] * factor);
  } else if (last >= 0) {
    for (int i = 0; i < last; i += LANES)
      store_elements(dtype, to + i * size, vec_load(from + i) * factor);
    store_elements(dtype, to + last * size, vec_load(from + last) * factor);
  } else {
    _Alignas(VECTOR_BYTES) char narrowed[VECTOR_BYTES];
    store_elements(dtype, narrowed, vec_load(from) * factor);
    copy_short(to, narrowed, count * size);
  }
}

// Turns LANES rows of `count` elements, a multiple of LANES, into `count` vectors.
ALWAYS_INLINE void rows_to_lanes(int dtype, vec *to, char *const rows[LANES], int count) {
  for (int first = 0; first < count; first += LANES) {
    vec square[LANES];
    UNROLL
    for (int i = 0; i < LANES; i++)
      square[i] = load_elements(dtype, rows[i] + first * na_element_size(dtype));
    vec_transpose(square);
    UNROLL
    for (int i = 0; i < LANES; i++) to[first + i] = square[i];
  }
}

ALWAYS_INLINE void lanes_to_rows(int dtype, char *const rows[LANES], const vec *from, int count) {
  for (int first = 0; first < count; first += LANES) {
    vec square[LANES];
    UNROLL
    for (int i = 0; i < LANES; i++) square[i] = from[first + i];
    vec_transpose(square);
    UNROLL
    for (int i = 0; i < LANES; i++)
      store_elements(dtype, rows[i] + first * na_element_size(dtype), square[i]);
  }
}
