// A tile's own rows: its operands in, and its results out.
#pragma once

#include "cpu/rows.h"
#include "cpu/tile.h"

#define PAIRWISE_DIMS 64
#define PAIRWISE_LINKAGE static __attribute__((noinline, cold))
#include "tiled/pairwise.h"

ALWAYS_INLINE void interleave_rows(int dtype, vec *groups, char *const rows[QUAD], int first) {
  vec square[QUAD];
  EACH_OWNER (o) square[o] = load_elements(dtype, rows[o] + first * na_element_size(dtype));
  vec_transpose_groups(square);
  EACH_OWNER (o) groups[o] = square[o];
}

ALWAYS_INLINE void load_owners_as(int dtype, const worker *w, const tile *t, int operand,
                                  vec *groups) {
  const int64_t stride = w->pass->owner[operand].dim;
  const int dim = w->pass->dim[operand], size = na_element_size(dtype), last = dim - LANES;
  char *rows[QUAD];
  owner_rows(w, t, OWNER + operand, rows);
  if (stride == size && last >= 0 && dim % GROUP == 0) {
    for (int d = 0; d < last; d += LANES) interleave_rows(dtype, groups + d / GROUP, rows, d);
    interleave_rows(dtype, groups + last / GROUP, rows, last);
  } else {
    for (int d = 0; d < dim; d += LANES, groups += QUAD) {
      EACH_OWNER (o)
        load_row(dtype, (real *)&groups[o], rows[o] + d * stride, na_min(LANES, dim - d), stride);
      vec_transpose_groups(groups);
    }
  }
  prefetch_rows(w, t, OWNER + operand, dim * size);
}

// groups[i] = [owner][elements GROUP * i and on], padded with zeros.
static void load_owners(const worker *w, const tile *t, int operand, vec *groups) {
  WITH_DTYPE(w->pass->dtype, load_owners_as, w, t, operand, groups);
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
