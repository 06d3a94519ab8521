// The bias and its gradient, as vectors over a tile's owners. A pair's bias depends only on its
// offset, so one table serves every tile of a head, at the borders too. A window too large for
// that gets a table for each piece.
#pragma once

#include "cpu/tile.h"

// A lane's cells in one row of a table, and the bias entries that they stand for.
typedef struct table_run {
  int cell, entry, count;
} table_run;

// Bias entries run with the offsets when queries own, and against them when keys do.
ALWAYS_INLINE int entry_of(const worker *w, int sign, int axis, int offset, int lane) {
  return sign * (offset - w->plan->lane_position[axis][lane]) + w->pass->window[axis].size - 1;
}

ALWAYS_INLINE int offset_of(const worker *w, int sign, int axis, int entry, int lane) {
  return sign * (entry - w->pass->window[axis].size + 1) + w->plan->lane_position[axis][lane];
}

static na_box entries_of(const worker *w, int sign, const na_box *offsets) {
  na_box entries;
  NA_EACH_AXIS (a) {
    const int one_end = entry_of(w, sign, a, offsets->first[a], LANES - 1);
    const int other_end = entry_of(w, sign, a, offsets->end[a] - 1, 0);
    entries.first[a] = na_max(na_min(one_end, other_end), 0);
    entries.end[a] = na_min(na_max(one_end, other_end) + 1, na_bias_extent(w->pass, a));
  }
  return entries;
}

// The part of row (z, y) of `entries` that `lane` has cells for.
ALWAYS_INLINE table_run run_of(const worker *w, int sign, const na_box *offsets,
                               const na_box *entries, int z, int y, int lane) {
  const int offset_z = offset_of(w, sign, 0, z, lane), offset_y = offset_of(w, sign, 1, y, lane);
  if (offset_z < offsets->first[0] || offset_z >= offsets->end[0] || offset_y < offsets->first[1] ||
      offset_y >= offsets->end[1]) {
    return (table_run){0, 0, 0};
  }
  const int one_end = offset_of(w, sign, 2, entries->first[2], lane);
  const int other_end = offset_of(w, sign, 2, entries->end[2] - 1, lane);
  const int first = na_max(na_min(one_end, other_end), offsets->first[2]);
  const int end = na_min(na_max(one_end, other_end) + 1, offsets->end[2]);
  return (table_run){index_in(offsets, offset_z, offset_y, first),
                     entry_of(w, sign, 2, first, lane) - entries->first[2], end - first};
}

static void fill_bias(worker *w) {
  const na_pass *pass = w->pass;
  const int sign = na_keys_own(pass->kind) ? -1 : 1;
  const na_box offsets = w->bias.box, entries = entries_of(w, sign, &offsets);
  real *row = (real *)(w->scratch + w->plan->scratch.bias_row);
  vec *cells = w->bias.cells;
  memset(cells, 0, (size_t)na_volume(&offsets) * sizeof(vec));
  EACH_ROW (entries, z, y) {
    const int first[3] = {z, y, entries.first[2]};
    const char *from =
        pass->bias.data + w->bias_head * pass->bias.head + na_offset(&pass->bias, first);
    if (NA_REAL_BYTES == 8 && pass->bias_dtype != REAL_DTYPE) {
      for (int x = 0; x < na_extent(&entries, 2); x++)
        row[x] = *(const float *)(from + x * pass->bias.axis[2]);
    } else {
      WITH_DTYPE(pass->bias_dtype, load_row, row, from, na_extent(&entries, 2), pass->bias.axis[2]);
    }
    for (int lane = 0; lane < LANES; lane++) {
      const table_run run = run_of(w, sign, &offsets, &entries, z, y, lane);
      real *cell = (real *)&cells[run.cell] + lane;
      for (int x = 0; x < run.count; x++) cell[x * LANES] = row[run.entry + sign * x];
    }
  }
}

// Adds the table of sums to the task's partial sums, and leaves no table.
static void flush_bias_sums(worker *w) {
  const na_box offsets = w->bias_sums.box;
  if (na_is_empty(&offsets)) return;
  const na_box entries = entries_of(w, 1, &offsets);
  EACH_ROW (entries, z, y) {
    real *row = w->partial_bias_sums + z * na_bias_pitch(w->pass, 0) +
                y * na_bias_pitch(w->pass, 1) + entries.first[2];
    for (int lane = 0; lane < LANES; lane++) {
      const table_run run = run_of(w, 1, &offsets, &entries, z, y, lane);
      const real *cell = (const real *)&w->bias_sums.cells[run.cell] + lane;
      for (int x = 0; x < run.count; x++) row[run.entry + x] += cell[x * LANES];
    }
  }
  w->bias_sums.box.end[0] = offsets.first[0];
}

ALWAYS_INLINE na_box offsets_of_piece(const tile *t) {
  na_box offsets;
  NA_EACH_AXIS (a) {
    offsets.first[a] = t->piece.first[a] - t->origin[a];
    offsets.end[a] = t->piece.end[a] - t->origin[a];
  }
  return offsets;
}

ALWAYS_INLINE vec *table_row(const offset_table *table, const tile *t, int z, int y) {
  return table->cells + index_in(&table->box, z - t->origin[0], y - t->origin[1],
                                 t->piece.first[2] - t->origin[2]);
}

// Whether this sweep has a bias. If so, w->bias then covers the piece.
ALWAYS_INLINE bool prepare_bias(worker *w, const tile *t) {
  if (w->sweep.dense || !w->pass->bias.data) return false;
  const na_box offsets = offsets_of_piece(t);
  if (w->bias_head != w->sweep.query_head || !na_contains(&w->bias.box, &offsets)) {
    w->bias_head = w->sweep.query_head;
    w->bias.box = na_is_empty(&w->plan->whole_table) ? offsets : w->plan->whole_table;
    fill_bias(w);
  }
  return true;
}

// Adds the gradients of a piece's logits, which are 0 outside the windows.
static void sum_bias(worker *w, const tile *t, const vec *gradients) {
  enum { MOST_TILES = 1024 };  // bounds the rounding error of a running sum
  const na_box offsets = offsets_of_piece(t), piece = t->piece;
  if (!na_contains(&w->bias_sums.box, &offsets) || ++w->summed_tiles == MOST_TILES) {
    flush_bias_sums(w);
    w->summed_tiles = 0;
    w->bias_sums.box = na_is_empty(&w->plan->whole_table) ? offsets : w->plan->whole_table;
    memset(w->bias_sums.cells, 0, (size_t)na_volume(&w->bias_sums.box) * sizeof(vec));
  }
  const ivec is_owner = t->is_owner;
  EACH_ROW (piece, z, y) {
    vec *sums = table_row(&w->bias_sums, t, z, y);
    for (int x = 0; x < na_extent(&piece, 2); x++) sums[x] += (vec)((ivec)*gradients++ & is_owner);
  }
}
