// The window on one axis. Positions count within one dilation residue, which holds n tokens.
#pragma once

#include "tiled/inline.h"

typedef struct na_range {
  int first, end;
} na_range;

typedef struct na_window {
  int size, stride;
  int shift;  // how far a window starts before the first query that shares it
  bool causal;
  uint32_t inverse, inverse_bits;  // 1 / stride, rounded up, in fixed point
} na_window;

NA_INLINE na_window na_make_window(int size, int stride, bool causal) {
  na_window window = {size, stride, causal ? size - stride : size / 2 - stride / 2, causal, 1, 0};
  if (stride == 1) return window;
  // This many bits make the quotient of any 31-bit position exact.
  for (window.inverse_bits = 31; 1 << (window.inverse_bits - 31) < stride;) window.inverse_bits++;
  window.inverse = (uint32_t)na_ceil_div(INT64_C(1) << window.inverse_bits, stride);
  return window;
}

// The largest multiple of the stride up to `position`. A GPU has no instruction that divides.
NA_INLINE int na_align_to_stride(const na_window *window, int position) {
  return (int)((uint64_t)(uint32_t)position * window->inverse >> window->inverse_bits) *
         window->stride;
}

// The key in slot 0 of `query`.
NA_INLINE int na_window_start(const na_window *window, int n, int query) {
  const int first = na_align_to_stride(window, query);
  return na_max(na_min(first - window->shift, n - window->size), 0);
}

// The keys that `query` attends to. Both ends grow with `query`, and the range holds `query`.
NA_INLINE na_range na_keys_of(const na_window *window, int n, int query) {
  const int start = na_window_start(window, n, query);
  const na_range keys = {start, window->causal ? query + 1 : start + window->size};
  return keys;
}

// The first query whose window starts after `key`, or n.
NA_INLINE int na_first_query_past(const na_window *window, int n, int key) {
  const int past = na_align_to_stride(window, na_max(key, 0) + window->shift + window->stride);
  return key < 0 ? 0 : key >= n - window->size ? n : na_min(past, n);
}

// The queries that attend to `key`. Both ends grow with `key`.
NA_INLINE na_range na_queries_of(const na_window *window, int n, int key) {
  const na_range queries = {
      window->causal ? key : na_first_query_past(window, n, key - window->size),
      na_first_query_past(window, n, key)};
  return queries;
}
