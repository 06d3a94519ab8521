// The two products that do all the arithmetic. Both read each halo row whole and in place.
#pragma once

#include "cpu/tile.h"

ALWAYS_INLINE const real *first_halo_row(const worker *w, const tile *t, int operand) {
  const real *row = w->halo[operand].first;
  NA_EACH_AXIS (a) row += (t->piece.first[a] - w->chunk.first[a]) * w->halo[operand].pitch[a];
  return row;
}

// Eight sums hide the latency of a multiply-add.
enum { SPLIT = QUAD / GROUP, DOT_ROWS = 8 / SPLIT };

// The offsets of a piece's rows from its first. Padding repeats a real row.
ALWAYS_INLINE const int64_t *row_offsets(worker *w, const tile *t, int operand) {
  halo_rows *halo = &w->halo[operand];
  int64_t *offsets = (int64_t *)(w->scratch + w->plan->scratch.offsets[operand]), *next = offsets;
  const uint32_t shape =
      (uint32_t)t->extent[0] << 20 ^ (uint32_t)t->extent[1] << 10 ^ (uint32_t)t->extent[2];
  if (halo->listed_shape == shape) return offsets;
  halo->listed_shape = shape;
  for (int z = 0; z < t->extent[0]; z++) {
    for (int y = 0; y < t->extent[1]; y++) {
      int64_t offset = z * halo->pitch[0] + y * halo->pitch[1];
      for (int x = 0; x < t->extent[2]; x++, offset += halo->pitch[2]) next[x] = offset;
      for (int x = t->extent[2]; x < t->line; x++) next[x] = 0;
      next += t->line;
    }
  }
  for (int i = 0; i < DOT_ROWS; i++) next[i] = 0;
  return offsets;
}

// A step takes four elements: each lane sums one of them for one pair, over SPLIT vectors a token.
ALWAYS_INLINE void dot_rows(bool adds, const vec *owners, int64_t steps, const real *first,
                            const int64_t *offsets, vec *out) {
  vec sums[DOT_ROWS * SPLIT];
  const real *rows[DOT_ROWS];
  UNROLL
  for (int i = 0; i < DOT_ROWS; i++) {
    rows[i] = first + offsets[i];
    UNROLL
    for (int j = 0; j < SPLIT; j++) sums[i * SPLIT + j] = owners[j] * vec_repeat_quad(rows[i]);
  }
  for (int64_t step = 1; step < steps; step++) {
    UNROLL
    for (int i = 0; i < DOT_ROWS; i++) {
      const vec elements = vec_repeat_quad(rows[i] + step * QUAD);
      UNROLL
      for (int j = 0; j < SPLIT; j++)
        sums[i * SPLIT + j] = vec_fma(owners[step * SPLIT + j], elements, sums[i * SPLIT + j]);
    }
  }
  UNROLL
  for (int i = 0; i < DOT_ROWS / GROUP; i++) {
    const vec totals = vec_sum_quads(sums + i * QUAD);
    out[i] = adds ? out[i] + totals : totals;
  }
}

// out[token][owner] = owners . halo[operand][token]
static void dots(worker *w, const tile *t, int operand, const vec *owners, vec *out) {
  enum { MOST_STEPS = 64 };  // in a running sum, which bounds its rounding error
  const real *first = first_halo_row(w, t, operand);
  const int64_t *offsets = row_offsets(w, t, operand);
  const int64_t steps = (w->pass->dim[operand] + QUAD - 1) / QUAD, vectors = t->vectors;
  prefetch_rows(w, t, HALO + operand, w->plan->row_bytes[operand]);
  for (int64_t i = 0; i < vectors; i += DOT_ROWS / GROUP)
    dot_rows(false, owners, na_min64(steps, MOST_STEPS), first, offsets + i * GROUP, out + i);
  for (int64_t step = MOST_STEPS; step < steps; step += MOST_STEPS) {
    for (int64_t i = 0; i < vectors; i += DOT_ROWS / GROUP) {
      dot_rows(true, owners + step * SPLIT, na_min64(steps - step, MOST_STEPS), first + step * QUAD,
               offsets + i * GROUP, out + i);
    }
  }
}

enum { MOST_MIX_VECTORS = REGISTERS == 16 ? 3 : 4 };

// Weights over a piece: [token][owner] as dots leaves them, or [owner][token].
typedef struct weight_array {
  const real *first;
  int64_t token_pitch, owner_pitch;
} weight_array;

// Mixes `count` vectors of each row, from vector `column`. A row's last vector ends with the row.
ALWAYS_INLINE void mix_columns(int count, int column, const worker *w, const tile *t, int operand,
                               weight_array weights, const real *values, const vec *decay,
                               vec *out) {
  const int64_t *pitch = w->halo[operand].pitch, step = pitch[2];
  const int last_vector = na_max(w->pass->dim[operand] - LANES, 0),
            first = na_min(column * LANES, last_vector);
  const int64_t last = na_min((column + count - 1) * LANES, last_vector) - first;
  const int64_t length = t->extent[2] * weights.token_pitch, line = t->line * weights.token_pitch;
  vec sums[QUAD][MOST_MIX_VECTORS];
  EACH_OWNER (o) {
    UNROLL
    for (int j = 0; j < count; j++) sums[o][j] = vec_splat(0);
  }
  for (int z = 0; z < t->extent[0]; z++) {
    for (int y = 0; y < t->extent[1]; y++, weights.first += line) {
      const real *weight = weights.first, *row = values + z * pitch[0] + y * pitch[1] + first;
      do {
        vec value[MOST_MIX_VECTORS];
        UNROLL
        for (int j = 0; j < count; j++)
          value[j] = vec_load(row + (j < count - 1 ? j * LANES : last));
        EACH_OWNER (o) {
          const vec factor = vec_splat(weight[o * weights.owner_pitch]);
          UNROLL
          for (int j = 0; j < count; j++) sums[o][j] = vec_fma(factor, value[j], sums[o][j]);
        }
        row += step;
        weight += weights.token_pitch;
      } while (weight != weights.first + length);
    }
  }
  const int vectors = operand_vectors(w, operand) / QUAD;
  const bool replaces = t->is_first;
  EACH_OWNER (o) {
    vec *row = out + o * vectors + column;
    UNROLL
    for (int j = 0; j < count; j++)
      row[j] = replaces ? sums[o][j] : vec_fma(row[j], vec_splat((*decay)[o]), sums[o][j]);
  }
}

ALWAYS_INLINE void mix_array(const worker *w, const tile *t, int operand, weight_array weights,
                             vec decay, vec *sums) {
  const real *values = first_halo_row(w, t, operand);
  const int vectors = operand_vectors(w, operand) / QUAD;

  if (operand >= na_owner_operands(w->pass->kind))
    prefetch_rows(w, t, HALO + operand, w->plan->row_bytes[operand]);
  for (int column = 0, count; column < vectors; column += count) {
    const int left = vectors - column;
    count = left == MOST_MIX_VECTORS + 1 ? (left + 1) / 2 : na_min(left, MOST_MIX_VECTORS);
    UNROLL
    for (int fixed = 1; fixed <= MOST_MIX_VECTORS; fixed++) {
      if (count == fixed) mix_columns(fixed, column, w, t, operand, weights, values, &decay, sums);
    }
    if (column == 0) prefetch_rows(w, t, OUT + operand, w->plan->row_bytes[operand]);
  }
}

// sums[owner] = sums[owner] * decay[owner] + weights[token][owner] x halo[operand][token]. The
// tile's first piece replaces the sums.
static void mix(const worker *w, const tile *t, int operand, const vec *weights, vec decay,
                vec *sums) {
  mix_array(w, t, operand, (weight_array){(const real *)weights, QUAD, 1}, decay, sums);
}

// The same for weights[owner][token], with no decay.
static void mix_rows(const worker *w, const tile *t, const real *weights, int pitch, vec *sums) {
  mix_array(w, t, 0, (weight_array){weights, 1, pitch}, vec_splat(1), sums);
}
