// One piece of the split operators' passes. Weights cross between their tensor's rows of slots and
// the piece's tokens in an [owner][token] array of their own dtype.
#pragma once

#include "cpu/bias.h"
#include "cpu/owners.h"
#include "cpu/products.h"

// Tokens in a row of that array.
ALWAYS_INLINE int row_pitch(const tile *t) { return (t->vectors + QUAD - 1) / QUAD * LANES; }

// Where each owner's window meets the piece.
typedef struct owner_boxes {
  ivec first[3], extent[3];  // extent[0] is 0 where they do not meet
  ivec token;                // index of the first in the piece
} owner_boxes;

ALWAYS_INLINE owner_boxes owner_boxes_of(const tile *t) {
  owner_boxes boxes;
  ivec meets = repeat_quad(&t->is_owner), token = {0};
  UNROLL
  for (int a = 0; a < 3; a++) {
    boxes.first[a] = lane_max(repeat_quad(&t->spans[a]->first), (ivec){0} + t->piece.first[a]);
    boxes.extent[a] =
        lane_min(repeat_quad(&t->spans[a]->end), (ivec){0} + t->piece.end[a]) - boxes.first[a];
    meets &= (ivec)(boxes.extent[a] > 0);
    token =
        (token & meets) * (a == 2 ? t->line : t->extent[a]) + boxes.first[a] - t->piece.first[a];
  }
  boxes.extent[0] &= meets;
  boxes.token = token;
  return boxes;
}

// Copies each query's slots in this piece: picks them out of `array`, or spreads them into it.
ALWAYS_INLINE void move_slots(int size, bool pick, const worker *w, const tile *t, char *array) {
  const na_pass *pass = w->pass;
  const int64_t stride = pass->weights.dim, pitch = row_pitch(t) * size;
  const int64_t slot_line = na_slot_pitch(pass, 1) * stride,
                slot_plane = na_slot_pitch(pass, 0) * stride;
  const int64_t token_line = t->line * size, token_plane = t->extent[1] * token_line;
  const owner_boxes boxes = owner_boxes_of(t);
  bits_vec first_slot = (bits_vec){0} + (lane_bits)(w->sweep.dense ? pass->slots : 0);
  UNROLL
  for (int a = 0; a < 3; a++)
    first_slot += (bits_vec)(boxes.first[a] - repeat_quad(&t->spans[a]->first)) *
                  (lane_bits)na_slot_pitch(pass, a);
  char *rows[QUAD];
  owner_rows(w, t, WEIGHTS, rows);
  for (int o = 0; o < QUAD; o++) {
    const int lines = (int)boxes.extent[1][o], count = (int)boxes.extent[2][o];
    for (int z = 0; z < boxes.extent[0][o]; z++) {
      char *slots = rows[o] + (int64_t)first_slot[o] * stride + z * slot_plane;
      char *tokens = array + o * pitch + boxes.token[o] * size + z * token_plane;
      // Strided slots go as columns of single elements.
      for (int x = 0; x < (stride == size ? 1 : count); x++, slots += stride, tokens += size) {
        const int bytes = stride == size ? count * size : size;
        if (pick) {
          copy_lines(slots, slot_line, tokens, token_line, lines, bytes);
        } else {
          copy_lines(tokens, token_line, slots, slot_line, lines, bytes);
        }
      }
    }
  }
  prefetch_rows(w, t, WEIGHTS, (int64_t)pass->slots * size);
}

// Fills the rows of the queries that have empty slots, before the others are picked.
static void fill_empty_slots(const worker *w, const tile *t) {
  const na_pass *pass = w->pass;
  char *rows[QUAD];
  owner_rows(w, t, WEIGHTS, rows);
  const real filler = pass->forward ? -INFINITY : 0;
  for (int o = 0; o < QUAD; o++) {
    lane_int filled = 1;
    NA_EACH_AXIS (a) filled *= t->spans[a]->end[o] - t->spans[a]->first[o];
    if (!t->is_owner[o] || filled == pass->slots) continue;
    for (int slot = 0; slot < pass->slots; slot++)
      store_element(pass->dtype, rows[o] + slot * pass->weights.dim, filler);
  }
}

ALWAYS_INLINE void pick_slots(int dtype, const worker *w, const tile *t, const vec *logits) {
  const int size = na_element_size(dtype), pitch = row_pitch(t);
  char *array = (char *)pairs_of(w, 1);
  for (int token = 0; token < pitch; token += LANES, logits += QUAD) {
    vec front[2], back[2], rows[2][2];
    vec_unzip(logits[0], logits[1], front);
    vec_unzip(logits[2], logits[3], back);
    UNROLL
    for (int i = 0; i < 2; i++) vec_unzip(front[i], back[i], rows[i]);
    EACH_OWNER (o) store_elements(dtype, array + (o * pitch + token) * size, rows[o % 2][o / 2]);
  }
  move_slots(size, true, w, t, array);
}

static void dots_piece(worker *w, const tile *t) {
  const na_window *window = w->pass->window;
  vec *queries = t->state + NA_CPU_STATISTICS, *logits = pairs_of(w, 0);
  if (t->is_first) {
    load_owners(w, t, 0, queries);
    if (window[0].causal || window[1].causal || window[2].causal) fill_empty_slots(w, t);
  }
  dots(w, t, 0, queries, logits);
  if (prepare_bias(w, t)) {
    const table_walk table = walk_of(&w->bias, t);
    const int line = t->line / GROUP;
    vec *logit = logits;
    for (int z = 0; z < t->extent[0]; z++) {
      for (int y = 0; y < t->extent[1]; y++) {
        for (int x = 0; x < line; x++) *logit++ += vec_load(cell_at(&table, z, y, x));
      }
    }
  }
  WITH_DTYPE(w->pass->dtype, pick_slots, w, t, logits);
}

// The address of the weight that a query gives to a key is a sum of one term for each axis of the
// query, and one for the key. These are the terms of the chunk's queries.
ALWAYS_INLINE int64_t *query_terms(const worker *w, int axis) {
  int64_t *terms = (int64_t *)(w->scratch + w->plan->scratch.offsets[0]);
  for (int a = 0; a < axis; a++) terms += na_extent(&w->chunk, a);
  return terms;
}

static void stage_query_terms(const worker *w) {
  const na_pass *pass = w->pass;
  NA_EACH_AXIS (a) {
    const int n = na_owner_count(pass, &w->frame, a);
    int64_t *terms = query_terms(w, a);
    for (int query = w->chunk.first[a]; query < w->chunk.end[a]; query++) {
      const int64_t start = w->sweep.dense ? 0 : na_window_start(&pass->window[a], n, query);
      *terms++ = query * pass->weights.axis[a] - start * na_slot_pitch(pass, a) * pass->weights.dim;
    }
  }
}

// Copies the weight that each query of the piece gives to each owning key into `array`.
ALWAYS_INLINE void gather_key_slots(int size, const worker *w, const tile *t, char *array) {
  const na_pass *pass = w->pass;
  const owner_boxes boxes = owner_boxes_of(t);
  const int64_t line = t->line * size, plane = t->extent[1] * line;
  for (int o = 0; o < QUAD; o++) {
    if (!boxes.extent[0][o]) continue;
    int64_t slot = w->sweep.dense ? pass->slots : 0;
    const int64_t *terms[3];
    UNROLL
    for (int a = 0; a < 3; a++) {
      slot += (int64_t)(t->origin[a] + w->plan->owner_position[a][o]) * na_slot_pitch(pass, a);
      terms[a] = query_terms(w, a) + (boxes.first[a][o] - w->chunk.first[a]);
    }
    const int64_t lines = boxes.extent[1][o], count = boxes.extent[2][o];
    for (int z = 0; z < boxes.extent[0][o]; z++) {
      char *to = array + (o * row_pitch(t) + boxes.token[o]) * size + z * plane;
      const uintptr_t first =
          (uintptr_t)w->views[WEIGHTS].origin + (uintptr_t)(slot * pass->weights.dim + terms[0][z]);
      for (int64_t y = 0; y < lines; y++, to += line) {
        const uintptr_t from = first + (uintptr_t)terms[1][y];
        for (int64_t x = 0; x < count; x++) {
          // NOLINTNEXTLINE(performance-no-int-to-ptr): only the whole sum is within the tensor
          const void *weight = (const void *)(from + (uintptr_t)terms[2][x]);
          memcpy(to + x * size, weight, (size_t)size);
        }
      }
    }
  }
  prefetch_rows(w, t, WEIGHTS, (int64_t)pass->slots * size);
}

// weights[owner][token], with 0 outside the windows.
ALWAYS_INLINE void spread_slots(int dtype, const worker *w, const tile *t, vec *weights) {
  const int size = na_element_size(dtype), vectors = row_pitch(t) / GROUP;
  char *array = (char *)(dtype == REAL_DTYPE ? weights : pairs_of(w, 1));
  memset(array, 0, (size_t)vectors * LANES * (size_t)size);
  if (na_keys_own(w->pass->kind)) {
    gather_key_slots(size, w, t, array);
  } else {
    move_slots(size, false, w, t, array);
  }
  if (dtype == REAL_DTYPE) return;
  for (int i = 0; i < vectors; i++) weights[i] = load_elements(dtype, array + i * LANES * size);
}

static void interleave_owners(real *restrict pairs, const real *restrict rows, int64_t pitch) {
  for (int64_t token = 0; token < pitch; token++) {
    EACH_OWNER (o) pairs[token * QUAD + o] = rows[o * pitch + token];
  }
}

static void mix_piece(worker *w, const tile *t) {
  const na_pass *pass = w->pass;
  vec *sums = t->state + NA_CPU_STATISTICS, *weights = pairs_of(w, 0);
  WITH_DTYPE(pass->dtype, spread_slots, w, t, weights);
  if (pass->sums_bias && !w->sweep.dense) {
    interleave_owners((real *)pairs_of(w, 1), (const real *)weights, row_pitch(t));
    sum_bias(w, t, pairs_of(w, 1));
  }
  if (!pass->out[0].data) return;
  mix_rows(w, t, (const real *)weights, row_pitch(t), sums);
  if (t->is_last) store_sums(w, t, 0, sums, vec_splat(1));
}
