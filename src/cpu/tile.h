// What a thread knows of the tile at hand, and the tile's own rows.
#pragma once

#include "cpu/cpu.h"
#include "cpu/rows.h"

#define PAIRWISE_DIMS 64
#define PAIRWISE_LINKAGE static __attribute__((noinline, cold))
#include "tiled/pairwise.h"

// The halo positions on one axis that each lane's owner touches.
typedef struct span {
  ivec first, end;
} span;

// Rows of reals for a chunk of halo. Position p is at first + (p - chunk.first) . pitch.
typedef struct staged_rows {
  const real *first;
  int64_t pitch[3];
} staged_rows;

// One vector for each offset in `box`, from a tile's first owner to a halo token.
typedef struct offset_table {
  na_box box;
  vec *cells;
} offset_table;

typedef struct worker {
  const na_cpu_plan *plan;
  const na_pass *pass;
  char *scratch;
  na_frame frame;
  na_sweep sweep;
  na_box chunk;
  staged_rows halo[2];
  offset_table bias, bias_sums;
  int bias_head;     // that `bias` was filled for
  int summed_tiles;  // in `bias_sums`
  real *partial_bias_sums;
} worker;

// A piece is what a chunk holds of a tile's halo. Arrays over a piece are row-major. Lanes past the
// end of the map repeat a real owner's span and row, and are never stored.
typedef struct tile {
  int origin[3];
  ivec is_owner;
  const span *spans[3];
  na_box piece;
  int tokens;              // in the piece
  bool is_first, is_last;  // among the tile's pieces
  vec *state;              // NA_CPU_STATISTICS vectors, then what the kind of pass keeps
} tile;

#define EACH_ROW(box, z, y)                               \
  for (int z = (box).first[0]; (z) < (box).end[0]; (z)++) \
    for (int y = (box).first[1]; (y) < (box).end[1]; (y)++)

ALWAYS_INLINE int index_in(const na_box *box, int z, int y, int x) {
  return ((z - box->first[0]) * na_extent(box, 1) + y - box->first[1]) * na_extent(box, 2) + x -
         box->first[2];
}

// What a compact run of lanes touches; lanes (LANES - 1, 0) give what all owners touch.
ALWAYS_INLINE na_box reach_of_lanes(const tile *t, int first_lane, int last_lane) {
  na_box box;
  NA_EACH_AXIS (a) {
    box.first[a] = (int)t->spans[a]->first[first_lane];
    box.end[a] = (int)t->spans[a]->end[last_lane];
  }
  return box;
}

ALWAYS_INLINE vec *pairs_of(const worker *w, int index) {
  return (vec *)(w->scratch + w->plan->scratch.pairs[index]);
}

ALWAYS_INLINE void owner_rows(const worker *w, const tile *t, const na_view *view,
                              char *rows[LANES]) {
  char *first = na_address(view, &w->frame, w->frame.head, t->origin);
  for (int lane = 0; lane < LANES; lane++) {
    int64_t offset = 0;
    NA_EACH_AXIS (a) offset += w->plan->lane_position[a][lane] * view->axis[a];
    rows[lane] = first + (offset & t->is_owner[lane]);
  }
}

ALWAYS_INLINE void load_owners_as(int dtype, const worker *w, const tile *t, int operand,
                                  vec *lanes) {
  const na_view *view = &w->pass->owner[operand];
  const int dim = w->pass->dim[operand], size = na_element_size(dtype);
  char *rows[LANES];
  owner_rows(w, t, view, rows);
  int done = view->dim == size ? dim / LANES * LANES : 0;
  rows_to_lanes(dtype, lanes, rows, done);
  if (done && done < dim) {
    for (int lane = 0; lane < LANES; lane++) rows[lane] += (dim - LANES) * size;
    rows_to_lanes(dtype, lanes + dim - LANES, rows, LANES);
    return;
  }
  for (; done < dim; done += LANES) {
    for (int lane = 0; lane < LANES; lane++) {
      load_row(dtype, (real *)&lanes[done + lane], rows[lane] + done * view->dim,
               na_min(LANES, dim - done), view->dim);
    }
    vec_transpose(lanes + done);
  }
}

// lanes[d] = element d of each owner.
static void load_owners(const worker *w, const tile *t, int operand, vec *lanes) {
  WITH_DTYPE(w->pass->dtype, load_owners_as, w, t, operand, lanes);
}

static vec load_scalars(const worker *w, const tile *t, const na_view *view) {
  char *rows[LANES];
  owner_rows(w, t, view, rows);
  vec values = {0};
  for (int lane = 0; lane < LANES; lane++) values[lane] = *(const real *)rows[lane];
  return values;
}

static void store_scalars(const worker *w, const tile *t, const na_view *view, vec values) {
  char *rows[LANES];
  owner_rows(w, t, view, rows);
  for (int lane = 0; lane < LANES; lane++) {
    if (t->is_owner[lane]) *(real *)rows[lane] = values[lane];
  }
}

ALWAYS_INLINE bool is_finite(const vec *values, int count) {
  ivec not_finite = {0};
  for (int i = 0; i < count; i++) not_finite |= (ivec)(values[i] * 0 != 0);
  lane_int any = 0;
  for (int lane = 0; lane < LANES; lane++) any |= not_finite[lane];
  return !any;
}

static void redo_what_is_not_finite(const worker *w, const tile *t, int operand, const vec *sums) {
  const int vectors = w->plan->padded_dim[operand] / LANES;
  for (int lane = 0; lane < LANES; lane++) {
    if (!t->is_owner[lane] || is_finite(sums + lane * vectors, vectors)) continue;
    int owner[3];
    NA_EACH_AXIS (a) owner[a] = t->origin[a] + w->plan->lane_position[a][lane];
    for (int d = 0; d < w->pass->dim[operand]; d += PAIRWISE_DIMS) {
      redo_pairwise(w->pass, w->frame, owner[0], owner[1], owner[2], d);
    }
  }
}

ALWAYS_INLINE void store_sums_as(int dtype, const worker *w, const tile *t, int operand,
                                 const real *sums, vec factors) {
  const na_view *view = &w->pass->out[operand];
  const int dim = w->pass->dim[operand], padded_dim = w->plan->padded_dim[operand];
  const int64_t stride = view->dim;
  char *rows[LANES];
  owner_rows(w, t, view, rows);
  for (int lane = 0; lane < LANES; lane++) {
    if (t->is_owner[lane])
      store_row(dtype, rows[lane], sums + lane * padded_dim, dim, stride, factors[lane]);
  }
}

// out[operand] = sums [LANES, padded dim] times each owner's factor.
static void store_sums(const worker *w, const tile *t, int operand, const vec *sums, vec factors) {
  WITH_DTYPE(w->pass->out_dtype, store_sums_as, w, t, operand, (const real *)sums, factors);
  if (w->pass->forward && !is_finite(sums, w->plan->padded_dim[operand])) {
    redo_what_is_not_finite(w, t, operand, sums);
  }
}
