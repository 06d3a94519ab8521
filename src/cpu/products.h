// The two products that do all the arithmetic. dots has the owners in the lanes, so softmax needs
// no horizontal step. mix has the head dim in the lanes, so it can take four owners at a time over
// their own, tighter halo.
#pragma once

#include "cpu/tile.h"

ALWAYS_INLINE const real *halo_row(const worker *w, int operand, int z, int y, int x) {
  const staged_rows *rows = &w->halo[operand];
  const int *first = w->chunk.first;
  return rows->first + (z - first[0]) * rows->pitch[0] + (y - first[1]) * rows->pitch[1] +
         (x - first[2]) * rows->pitch[2];
}

enum { MOST_DOT_ROWS = 12 };

ALWAYS_INLINE void dots_in_groups(int group, const vec *owners, int64_t dim,
                                  const real *const *rows, int count, vec *out) {
  for (int first = 0; first < count; first += group) {
    vec sums[MOST_DOT_ROWS];
    const real *row[MOST_DOT_ROWS];
    UNROLL
    for (int i = 0; i < group; i++) {
      row[i] = rows[first + i];
      sums[i] = owners[0] * row[i][0];
    }
    for (int64_t d = 1; d < dim; d++) {
      UNROLL
      for (int i = 0; i < group; i++) sums[i] = vec_fma(owners[d], vec_splat(row[i][d]), sums[i]);
    }
    UNROLL
    for (int i = 0; i < group; i++) out[first + i] = sums[i];
  }
}

// out[token of the piece] = owners . halo[operand][token]
static void dots(const worker *w, const tile *t, int operand, const vec *owners, vec *out) {
  const real **rows = (const real **)(w->scratch + w->plan->scratch.rows), **next = rows;
  const na_box piece = t->piece;
  const int64_t pitch = w->halo[operand].pitch[2];
  EACH_ROW (piece, z, y) {
    const real *row = halo_row(w, operand, z, y, piece.first[2]);
    for (int x = 0; x < na_extent(&piece, 2); x++) *next++ = row + x * pitch;
  }
  const int count = t->tokens, dim = w->pass->dim[operand];
  for (int i = 0; i < MOST_DOT_ROWS; i++) next[i] = rows[0];
  // Eight sums hide the latency of a multiply-add. Take the group size that wastes the least.
  const int by_12 = (count + 11) / 12 * 12, by_10 = (count + 9) / 10 * 10,
            by_8 = (count + 7) / 8 * 8;
  if (by_10 <= by_12 && by_10 <= by_8) {
    dots_in_groups(10, owners, dim, rows, count, out);
  } else if (by_12 <= by_8) {
    dots_in_groups(12, owners, dim, rows, count, out);
  } else {
    dots_in_groups(8, owners, dim, rows, count, out);
  }
}

enum { QUAD = LANES < 4 ? LANES : 4, MOST_MIX_VECTORS = REGISTERS == 16 ? 3 : 4 };

// Weights over a piece: [token][lane], as dots leaves them, or [lane][token] with a row pitch.
typedef struct mix_operands {
  const real *weights, *values;  // at the first token of the box, and the quad's first lane
  int64_t token_pitch, lane_pitch;
  int64_t weight_pitch[2], value_pitch[3];
  int extent[3];
  vec *sums;
  int sum_pitch;
  const real *decay;  // NULL replaces the sums
} mix_operands;

ALWAYS_INLINE void mix_columns(int vectors, const mix_operands *m, int column) {
  vec sums[QUAD][MOST_MIX_VECTORS];
  UNROLL
  for (int i = 0; i < QUAD; i++) {
    UNROLL
    for (int j = 0; j < vectors; j++) sums[i][j] = vec_splat(0);
  }
  for (int z = 0; z < m->extent[0]; z++) {
    const real *weight_row = m->weights + z * m->weight_pitch[0];
    const real *value_row = m->values + z * m->value_pitch[0] + column * LANES;
    for (int y = 0; y < m->extent[1];
         y++, weight_row += m->weight_pitch[1], value_row += m->value_pitch[1]) {
      const real *weights = weight_row, *values = value_row;
      const real *end = weights + m->extent[2] * m->token_pitch;
      do {
        vec value[MOST_MIX_VECTORS];
        UNROLL
        for (int j = 0; j < vectors; j++) value[j] = vec_load(values + j * LANES);
        UNROLL
        for (int i = 0; i < QUAD; i++) {
          const vec weight = vec_splat(weights[i * m->lane_pitch]);
          UNROLL
          for (int j = 0; j < vectors; j++) sums[i][j] = vec_fma(weight, value[j], sums[i][j]);
        }
        values += m->value_pitch[2];
        weights += m->token_pitch;
      } while (weights != end);
    }
  }
  UNROLL
  for (int i = 0; i < QUAD; i++) {
    vec *out = m->sums + i * m->sum_pitch + column;
    UNROLL
    for (int j = 0; j < vectors; j++) {
      out[j] = m->decay ? vec_fma(out[j], vec_splat(m->decay[i]), sums[i][j]) : sums[i][j];
    }
  }
}

ALWAYS_INLINE void mix_strided(const worker *w, const tile *t, int operand, const real *weights,
                               int64_t token_pitch, int64_t lane_pitch, vec decay, vec *sums) {
  const int vectors = w->plan->padded_dim[operand] / LANES;
  const int64_t *pitch = w->halo[operand].pitch, row = na_extent(&t->piece, 2) * token_pitch;
  mix_operands m = {.token_pitch = token_pitch,
                    .lane_pitch = lane_pitch,
                    .weight_pitch = {na_extent(&t->piece, 1) * row, row},
                    .value_pitch = {pitch[0], pitch[1], pitch[2]},
                    .sum_pitch = vectors};
  for (int lane = 0; lane < LANES; lane += QUAD) {
    const na_box reach = reach_of_lanes(t, lane, lane + QUAD - 1);
    na_box box = na_intersect(&reach, &t->piece);
    if (na_is_empty(&box) || !t->is_owner[lane]) {
      box = t->piece;
      box.end[0] = box.first[0];
    }
    NA_EACH_AXIS (a) m.extent[a] = na_extent(&box, a);
    m.weights = weights + lane * lane_pitch +
                index_in(&t->piece, box.first[0], box.first[1], box.first[2]) * token_pitch;
    m.values = halo_row(w, operand, box.first[0], box.first[1], box.first[2]);
    m.sums = sums + lane * vectors;
    m.decay = t->is_first ? NULL : (const real *)&decay + lane;
    for (int column = 0, width; column < vectors; column += width) {
      const int left = vectors - column;
      width = left == MOST_MIX_VECTORS + 1 ? (left + 1) / 2 : na_min(left, MOST_MIX_VECTORS);
      UNROLL
      for (int fixed = 1; fixed <= MOST_MIX_VECTORS; fixed++) {
        if (width == fixed) mix_columns(fixed, &m, column);
      }
    }
  }
}

// sums[lane] = sums[lane] * decay[lane] + weights[token][lane] x halo[operand][token]. The tile's
// first piece replaces the sums.
static void mix(const worker *w, const tile *t, int operand, const vec *weights, vec decay,
                vec *sums) {
  mix_strided(w, t, operand, (const real *)weights, LANES, 1, decay, sums);
}

// The same for weights[lane][token], with no decay.
static void mix_rows(const worker *w, const tile *t, const real *weights, int pitch, vec *sums) {
  mix_strided(w, t, 0, weights, 1, pitch, vec_splat(1), sums);
}
