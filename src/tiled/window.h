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
} na_window;

NA_INLINE na_window na_make_window(int size, int stride, bool causal) {
  const na_window window = {size, stride, causal ? size - stride : size / 2 - stride / 2, causal};
  return window;
}

// The key in slot 0 of `query`.
NA_INLINE int na_window_start(const na_window *window, int n, int query) {
  const int first = window->stride == 1 ? query : query - query % window->stride;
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
  if (key < 0) return 0;
  if (key >= n - window->size) return n;
  const int last = key + window->shift + window->stride;
  return na_min(window->stride == 1 ? last : last - last % window->stride, n);
}

// The queries that attend to `key`. Both ends grow with `key`.
NA_INLINE na_range na_queries_of(const na_window *window, int n, int key) {
  const na_range queries = {
      window->causal ? key : na_first_query_past(window, n, key - window->size),
      na_first_query_past(window, n, key)};
  return queries;
}
