// The gradients of keys and values within the queries' backward pass, which then needs five
// products where two passes need seven. Tiles add to sums for the chunk, and the chunk adds to the
// tensors. Blocks that run together have disjoint halos (see `colours`), so the order of additions
// is fixed.
#pragma once

#include "cpu/prefetch.h"
#include "cpu/rows.h"

ALWAYS_INLINE vec *key_sums(const worker *w, int operand) {
  return (vec *)(w->scratch + w->plan->scratch.key_sums[operand]);
}

static void clear_key_sums(const worker *w) {
  for (int i = 0; i < 2; i++)
    memset(key_sums(w, i), 0,
           (size_t)na_volume(&w->chunk) * (size_t)w->plan->padded_dim[i] * sizeof(real));
}

ALWAYS_INLINE void scatter_columns(int count, int column, const worker *w, const strip *s,
                                   int operand, int pairs, int state) {
  enum { MOST = REGISTERS == 16 ? 2 : 4 };
  const int64_t vectors = operand_vectors(w, operand) / QUAD;
  const int64_t line = na_extent(&w->chunk, 2) * vectors, plane = na_extent(&w->chunk, 1) * line;
  const int64_t length = s->extent[2] * QUAD, pitch = s->line * QUAD;
  vec *first = key_sums(w, operand) + line_in_chunk(w, s, 0, 0) * vectors + column;
  const lookahead ahead = look_ahead(w, s, KEY_GRADIENT + operand, column == 0);
  EACH_TILE(s, t) {
    prefetch_tile(&ahead, t);
    const real *weights = (const real *)pairs_of(w, s, pairs, t);
    vec own[QUAD][MOST];
    EACH_OWNER (o) {
      UNROLL
      for (int j = 0; j < count; j++)
        own[o][j] = state_of(w, s, t)[state + o * vectors + column + j];
    }
    for (int z = 0; z < s->extent[0]; z++) {
      for (int y = 0; y < s->extent[1]; y++, weights += pitch) {
        vec *row = first + s->spans[2][t].start * vectors + z * plane + y * line;
        const real *weight = weights;
        do {
          vec sums[MOST];
          UNROLL
          for (int j = 0; j < count; j++) sums[j] = row[j];
          EACH_OWNER (o) {
            UNROLL
            for (int j = 0; j < count; j++)
              sums[j] = vec_fma(vec_splat(weight[o]), own[o][j], sums[j]);
          }
          UNROLL
          for (int j = 0; j < count; j++) row[j] = sums[j];
          row += vectors;
        } while ((weight += QUAD) != weights + length);
      }
    }
  }
}

// Each tile's operand as [owner][elements], `state` vectors into its state.
static void load_owner_rows(const worker *w, const strip *s, int operand, int state) {
  const int vectors = operand_vectors(w, operand) / QUAD;
  char *from[QUAD];
  const int64_t step = owner_rows(w, s, OWNER + operand, from);
  EACH_TILE(s, t) {
    for (int o = 0; o < QUAD; o++) {
      load_row(REAL_DTYPE, (real *)(state_of(w, s, t) + state + o * vectors), from[o] + t * step,
               w->pass->dim[operand], w->pass->owner[operand].dim);
    }
  }
}

// The chunk's sums[token] += pairs[token][owner] x rows[owner], from load_owner_rows.
static void scatter(const worker *w, const strip *s, int operand, int pairs, int state) {
  const int vectors = operand_vectors(w, operand) / QUAD;
  int column = 0;
  UNROLL
  for (int count = REGISTERS == 16 ? 2 : 4; count > 0; count /= 2) {
    for (; column + count <= vectors; column += count)
      scatter_columns(count, column, w, s, operand, pairs, state);
  }
}

// The keys that no block of an earlier colour has touched: on an axis where this block is an odd
// one, those between its neighbours' halos.
static na_box untouched_keys(const worker *w, const na_box *block) {
  na_box keys = w->chunk;
  NA_EACH_AXIS (a) {
    if (!w->plan->colour[a]) continue;
    const int n = na_owner_count(w->pass, &w->frame, a);
    keys.first[a] = na_keys_of(&w->pass->window[a], n, block->first[a] - 1).end;
    if (block->end[a] < n) keys.end[a] = na_keys_of(&w->pass->window[a], n, block->end[a]).first;
  }
  return keys;
}

ALWAYS_INLINE void add_row(real *restrict to, const real *restrict from, int count, real factor,
                           bool replaces) {
  int i = 0;
  for (; i + LANES <= count; i += LANES) {
    const vec sum = vec_load(from + i) * factor;
    vec_store(to + i, replaces ? sum : sum + vec_load(to + i));
  }
  for (; i < count; i++) to[i] = from[i] * factor + (replaces ? 0 : to[i]);
}

static void flush_key_sums(const worker *w, const na_box *block) {
  const na_box chunk = w->chunk, fresh = untouched_keys(w, block);
  for (int operand = 0; operand < 2; operand++) {
    const na_view *view = &w->plan->key_gradients[operand];
    const int dim = w->pass->dim[operand], padded_dim = w->plan->padded_dim[operand];
    const real *sums = (const real *)key_sums(w, operand),
               factor = operand ? 1 : (real)w->pass->scale;
    EACH_ROW (chunk, z, y) {
      const int first[3] = {z, y, chunk.first[2]};
      char *row = na_address(view, &w->frame, w->frame.head, first);
      const bool is_fresh =
          fresh.first[0] <= z && z < fresh.end[0] && fresh.first[1] <= y && y < fresh.end[1];
      for (int x = chunk.first[2]; x < chunk.end[2];
           x++, row += view->axis[2], sums += padded_dim) {
        add_row((real *)row, sums, dim, factor,
                is_fresh && fresh.first[2] <= x && x < fresh.end[2]);
      }
    }
  }
}
