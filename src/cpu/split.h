// One piece of the split operators' passes. Weights cross between their tensor's rows of slots and
// the piece's tokens in a [lane][token] array of their own dtype.
#pragma once

#include "cpu/bias.h"
#include "cpu/products.h"

ALWAYS_INLINE int row_pitch(const tile *t) { return (t->tokens + LANES - 1) / LANES * LANES; }

ALWAYS_INLINE void lane_rows(const tile *t, vec *array, int size, char *rows[LANES]) {
  for (int lane = 0; lane < LANES; lane++) rows[lane] = (char *)array + lane * row_pitch(t) * size;
}

// Copies each query's slots in this piece: picks them out of `array`, or spreads them into it.
ALWAYS_INLINE void move_slots(int size, bool pick, const worker *w, const tile *t, char *array) {
  const na_pass *pass = w->pass;
  const int64_t stride = pass->weights.dim;
  const int64_t plane = na_slot_pitch(pass, 0) * stride, line = na_slot_pitch(pass, 1) * stride;
  const int64_t first_slot = w->sweep.dense ? pass->slots : 0;
  const na_box piece = t->piece;
  const int64_t piece_line = na_extent(&piece, 2) * size;
  char *rows[LANES];
  owner_rows(w, t, &pass->weights, rows);
  for (int lane = 0; lane < LANES; lane++, array += row_pitch(t) * size) {
    const na_box window = reach_of_lanes(t, lane, lane), box = na_intersect(&window, &piece);
    const int count = na_extent(&box, 2);
    if (!t->is_owner[lane] || na_is_empty(&box)) continue;
    for (int z = box.first[0]; z < box.end[0]; z++) {
      char *slots = rows[lane] + (z - window.first[0]) * plane +
                    (box.first[1] - window.first[1]) * line +
                    (first_slot + box.first[2] - window.first[2]) * stride;
      char *tokens = array + index_in(&piece, z, box.first[1], box.first[2]) * size;
      for (int y = box.first[1]; y < box.end[1]; y++, slots += line, tokens += piece_line) {
        if (stride == size) {
          copy_bytes(pick ? slots : tokens, pick ? tokens : slots, count * size);
          continue;
        }
        for (int x = 0; x < count; x++) {
          char *slot = slots + x * stride, *token = tokens + x * size;
          memcpy(pick ? slot : token, pick ? token : slot, (size_t)size);
        }
      }
    }
  }
}

// Fills the rows of the queries that have empty slots, before the others are picked.
static void fill_empty_slots(const worker *w, const tile *t) {
  const na_pass *pass = w->pass;
  char *rows[LANES];
  owner_rows(w, t, &pass->weights, rows);
  const real filler = pass->forward ? -INFINITY : 0;
  for (int lane = 0; lane < LANES; lane++) {
    const na_box window = reach_of_lanes(t, lane, lane);
    if (!t->is_owner[lane] || na_volume(&window) == pass->slots) continue;
    for (int slot = 0; slot < pass->slots; slot++)
      store_element(pass->dtype, rows[lane] + slot * pass->weights.dim, filler);
  }
}

ALWAYS_INLINE void pick_slots(int dtype, const worker *w, const tile *t, const vec *logits) {
  char *rows[LANES];
  lane_rows(t, pairs_of(w, 1), na_element_size(dtype), rows);
  lanes_to_rows(dtype, rows, logits, row_pitch(t));
  move_slots(na_element_size(dtype), true, w, t, rows[0]);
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
    const na_box piece = t->piece;
    vec *logit = logits;
    EACH_ROW (piece, z, y) {
      const vec *bias = table_row(&w->bias, t, z, y);
      for (int x = 0; x < na_extent(&piece, 2); x++) *logit++ += bias[x];
    }
  }
  WITH_DTYPE(w->pass->dtype, pick_slots, w, t, logits);
}

// Copies the weight that each query of the piece gives to each owning key into `array`. A weight's
// address is a sum of one term for each axis of the query, and one for the key.
ALWAYS_INLINE void gather_key_slots(int size, const worker *w, const tile *t, char *array) {
  const na_pass *pass = w->pass;
  const na_view *view = &pass->weights;
  const na_box piece = t->piece;
  int64_t *next = (int64_t *)(w->scratch + w->plan->scratch.rows), *terms[3], pitch[3];
  NA_EACH_AXIS (a) {
    terms[a] = next;
    pitch[a] = na_slot_pitch(pass, a) * view->dim;
    const int n = na_owner_count(pass, &w->frame, a);
    for (int query = piece.first[a]; query < piece.end[a]; query++) {
      const int start = w->sweep.dense ? 0 : na_window_start(&pass->window[a], n, query);
      *next++ = query * view->axis[a] - start * pitch[a];
    }
  }
  const char *origin = na_origin(view, &w->frame, w->sweep.query_head);
  for (int lane = 0; lane < LANES; lane++, array += row_pitch(t) * size) {
    const na_box queries = reach_of_lanes(t, lane, lane), box = na_intersect(&queries, &piece);
    if (!t->is_owner[lane] || na_is_empty(&box)) continue;
    int64_t key = w->sweep.dense ? pass->slots * view->dim : 0;
    NA_EACH_AXIS (a) key += (t->origin[a] + w->plan->lane_position[a][lane]) * pitch[a];
    const int64_t *columns = terms[2] + box.first[2] - piece.first[2];
    EACH_ROW (box, z, y) {
      const int64_t row = key + terms[0][z - piece.first[0]] + terms[1][y - piece.first[1]];
      char *tokens = array + index_in(&piece, z, y, box.first[2]) * size;
      for (int x = 0; x < na_extent(&box, 2); x++)
        memcpy(tokens + x * size, origin + (row + columns[x]), (size_t)size);
    }
  }
}

// weights[lane][token], with 0 outside the windows.
ALWAYS_INLINE void spread_slots(int dtype, const worker *w, const tile *t, vec *weights) {
  const int size = na_element_size(dtype), vectors = row_pitch(t);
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

static void mix_piece(worker *w, const tile *t) {
  const na_pass *pass = w->pass;
  vec *sums = t->state + NA_CPU_STATISTICS, *weights = pairs_of(w, 0);
  WITH_DTYPE(pass->dtype, spread_slots, w, t, weights);
  if (pass->sums_bias && !w->sweep.dense) {
    char *rows[LANES];
    lane_rows(t, weights, sizeof(real), rows);
    rows_to_lanes(REAL_DTYPE, pairs_of(w, 1), rows, row_pitch(t));
    sum_bias(w, t, pairs_of(w, 1));
  }
  if (!pass->out[0].data) return;
  mix_rows(w, t, (const real *)weights, row_pitch(t), sums);
  if (t->is_last) store_sums(w, t, 0, sums, vec_splat(1));
}
