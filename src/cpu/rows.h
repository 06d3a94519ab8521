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

// Copies `lines` runs of `bytes` in `moves` moves of `size`, of which the last may overlap.
ALWAYS_INLINE void copy_lines_by(size_t size, int64_t moves, char *to, int64_t to_line,
                                 const char *from, int64_t from_line, int lines, int64_t bytes) {
  const int64_t last = bytes - (int64_t)size;
  do {
    for (int64_t i = 0; i < moves - 1; i++) {
      memcpy(to + i * (int64_t)size, from + i * (int64_t)size, size);
      __asm__("" : "+r"(i));  // or the compiler calls memcpy for the whole loop
    }
    memcpy(to + last, from + last, size);
    to += to_line;
    from += from_line;
  } while (--lines);
}

ALWAYS_INLINE void copy_lines(char *to, int64_t to_line, const char *from, int64_t from_line,
                              int lines, int64_t bytes) {
  if (bytes > 2 * VECTOR_BYTES) {
    copy_lines_by(VECTOR_BYTES, (bytes + VECTOR_BYTES - 1) / VECTOR_BYTES, to, to_line, from,
                  from_line, lines, bytes);
  } else if (bytes >= VECTOR_BYTES) {
    copy_lines_by(VECTOR_BYTES, 2, to, to_line, from, from_line, lines, bytes);
  } else if (bytes >= 32) {
    copy_lines_by(32, 2, to, to_line, from, from_line, lines, bytes);
  } else if (bytes >= 16) {
    copy_lines_by(16, 2, to, to_line, from, from_line, lines, bytes);
  } else if (bytes >= 8) {
    copy_lines_by(8, 2, to, to_line, from, from_line, lines, bytes);
  } else if (bytes >= 4) {
    copy_lines_by(4, 2, to, to_line, from, from_line, lines, bytes);
  } else {
    copy_lines_by(2, 1, to, to_line, from, from_line, lines, bytes);
  }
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

// Stores a row of sums, whose last vector holds the last LANES elements, and returns a vector with
// NaN in it if any was not finite.
ALWAYS_INLINE vec store_row(int dtype, char *to, const vec *from, int count, int64_t stride,
                            real factor) {
  vec probe = vec_splat(0);
  const int size = na_element_size(dtype), last = count - LANES;
  if (stride == size && last >= 0) {
    for (int i = 0; i < last; i += LANES, from++) {
      probe = vec_fma(*from, vec_splat(0), probe);
      store_elements(dtype, to + i * size, *from * factor);
    }
    store_elements(dtype, to + last * size, *from * factor);
    return vec_fma(*from, vec_splat(0), probe);
  }
  for (int i = 0; i < count; i += LANES, from++) {
    _Alignas(VECTOR_BYTES) char narrowed[VECTOR_BYTES];
    store_elements(dtype, narrowed, *from * factor);
    probe = vec_fma(*from, vec_splat(0), probe);
    if (stride == size) {
      copy_short(to, narrowed, count * size);
    } else {
      copy_lines(to + na_clamp(last, 0, i) * stride, stride, narrowed, size, na_min(count, LANES),
                 size);
    }
  }
  return probe;
}
