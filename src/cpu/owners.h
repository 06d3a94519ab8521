// A tile's own rows: its operands in, and its results out.
#pragma once

#include "cpu/rows.h"
#include "cpu/tile.h"

#define PAIRWISE_DIMS 64
#define PAIRWISE_LINKAGE static __attribute__((noinline, cold))
#include "tiled/pairwise.h"

ALWAYS_INLINE void load_owners_as(int dtype, const worker *w, const tile *t, int operand,
                                  real *to) {
  const int64_t stride = w->pass->owner[operand].dim;
  const int dim = w->pass->dim[operand], size = na_element_size(dtype), last = dim - LANES;
  char *rows[QUAD];
  owner_rows(w, t, OWNER + operand, rows);
  if (stride == size && last >= 0 && dim % QUAD == 0) {
    for (int d = 0; d < dim; d += LANES) {
      const int first = na_min(d, last);
      vec square[QUAD];
      EACH_OWNER (o) square[o] = load_elements(dtype, rows[o] + first * size);
      vec_interleave_quads(square);
      EACH_OWNER (o) vec_store(to + first * QUAD + o * LANES, square[o]);
    }
  } else {
    for (int d = 0; d < dim; d += LANES) {
      EACH_OWNER (o)
        load_row(dtype, to + d * QUAD + o * LANES, rows[o] + d * stride, na_min(LANES, dim - d),
                 stride);
      vec_interleave_quads((vec *)(to + d * QUAD));
    }
  }
  prefetch_rows(w, t, OWNER + operand, dim * size);
}

// The tile's operand as [elements / 4][owner][4], padded with zeros.
static void load_owners(const worker *w, const tile *t, int operand, vec *owners) {
  WITH_DTYPE(w->pass->dtype, load_owners_as, w, t, operand, (real *)owners);
}

ALWAYS_INLINE vec load_scalars(const worker *w, const tile *t, int which) {
  char *rows[QUAD];
  owner_rows(w, t, which, rows);
  real values[QUAD];
  EACH_OWNER (o) values[o] = *(const real *)rows[o];
  return vec_repeat_quad(values);
}

ALWAYS_INLINE void store_scalars(const worker *w, const tile *t, int which, vec values) {
  char *rows[QUAD];
  owner_rows(w, t, which, rows);
  EACH_OWNER (o) {
    if (t->is_owner[o]) *(real *)rows[o] = values[o];
  }
}

static __attribute__((cold)) void redo_tile(const worker *w, const tile *t, int operand) {
  for (int o = 0; o < QUAD; o++) {
    int owner[3];
    NA_EACH_AXIS (a) owner[a] = t->origin[a] + w->plan->owner_position[a][o];
    for (int d = 0; t->is_owner[o] && d < w->pass->dim[operand]; d += PAIRWISE_DIMS) {
      redo_pairwise(w->pass, w->frame, owner[0], owner[1], owner[2], d);
    }
  }
}

ALWAYS_INLINE void store_sums_as(int dtype, const worker *w, const tile *t, int operand,
                                 const vec *sums, vec factors) {
  const int dim = w->pass->dim[operand], vectors = operand_vectors(w, operand) / QUAD;
  const int64_t stride = w->pass->out[operand].dim;
  char *rows[QUAD];
  owner_rows(w, t, OUT + operand, rows);
  vec probe = vec_splat(0);
  EACH_OWNER (o) {
    if (t->is_owner[o])
      probe += store_row(dtype, rows[o], sums + o * vectors, dim, stride, factors[o]);
  }
  if (w->pass->forward && vec_has_nan(probe)) redo_tile(w, t, operand);
}

// out[operand] = each owner's row of sums, times its factor.
static void store_sums(const worker *w, const tile *t, int operand, const vec *sums, vec factors) {
  WITH_DTYPE(w->pass->out_dtype, store_sums_as, w, t, operand, sums, factors);
}
