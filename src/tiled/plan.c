#include "tiled/plan.h"

static int common_divisor(int a, int b) {
  while (b) {
    const int rest = a % b;
    a = b;
    b = rest;
  }
  return a;
}

int na_usual_halo(const na_pass *pass, int axis, int owners) {
  if (pass->additional_own) return pass->dense_slice[axis];
  const na_window *window = &pass->window[axis];
  const int stride = window->stride;
  int64_t halo = (int64_t)window->size + owners - 1;
  if (stride > 1) {
    // Groups of owners start at multiples of `phase`, modulo the stride.
    const int phase = common_divisor(stride, owners);
    if (!na_keys_own(pass->kind)) {
      halo = window->size + (int64_t)(owners - 1 + stride - phase) / stride * stride;
    } else if (!window->causal) {
      halo = na_round_up(halo - (window->size - 1 - window->shift) % phase, stride);
    }
  }
  return (int)na_min64(halo, na_longest_count(pass, axis));
}

int na_widest_halo(const na_pass *pass, int axis, int owners) {
  int widest = na_usual_halo(pass, axis, owners);
  if (!na_keys_own(pass->kind) || pass->additional_own) return widest;
  // Windows shift inward at a border, so the innermost key of a border window has most queries.
  const na_window *window = &pass->window[axis];
  for (int n = na_max(pass->count[axis], 1); n <= na_longest_count(pass, axis); n++) {
    const int keys[2] = {na_min(window->size, n) - 1, na_max(n - window->size, 0)};
    for (int i = 0; i < 2; i++) {
      const int first = keys[i] - keys[i] % owners;
      const int last = na_min(first + owners, n) - 1;
      widest = na_max(widest,
                      na_queries_of(window, n, last).end - na_queries_of(window, n, first).first);
    }
  }
  return widest;
}

static double halo_tokens(const na_pass *pass, int axis, int owners) {
  const int groups = (na_longest_count(pass, axis) + owners - 1) / owners;
  return (double)groups * na_usual_halo(pass, axis, owners);
}

int na_grow(const na_pass *pass, int shape[3]) {
  int best = 2;
  double best_ratio = 2;
  for (int a = 2; a >= 0; a--) {
    if (shape[a] >= na_longest_count(pass, a)) continue;
    const double ratio = halo_tokens(pass, a, 2 * shape[a]) / halo_tokens(pass, a, shape[a]);
    if (ratio < best_ratio) {
      best = a;
      best_ratio = ratio;
    }
  }
  shape[best] *= 2;
  return best;
}

// The smallest piece that cuts `whole` into as few pieces as `most` does.
static int even_piece(int whole, int most) {
  if (whole <= most) return whole;
  const int pieces = (whole + most - 1) / most;
  return (whole + pieces - 1) / pieces;
}

void na_set_block(const na_pass *pass, const int shape[3], na_tiling *tiling) {
  NA_EACH_AXIS (a) {
    const int tiles = (na_longest_count(pass, a) + tiling->tile[a] - 1) / tiling->tile[a];
    const int block_tiles = even_piece(tiles, shape[a] / tiling->tile[a]);
    tiling->block[a] = block_tiles * tiling->tile[a];
    tiling->blocks[a] = (tiles + block_tiles - 1) / block_tiles;
  }
}

void na_set_chunks(const na_pass *pass, const int halo[3], int capacity, na_tiling *tiling) {
  int room[2] = {capacity, capacity};
  for (int a = 2; a >= 0; a--) {
    const int whole[2] = {halo[a], pass->dense_slice[a]};
    for (int dense = 0; dense < 2; dense++) {
      tiling->chunk[dense][a] = even_piece(na_max(whole[dense], 1), room[dense]);
      room[dense] /= tiling->chunk[dense][a];
    }
  }
}
