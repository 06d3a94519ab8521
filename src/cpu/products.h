// The two products that do all the arithmetic. Both read each halo row whole and in place.
#pragma once

#include "cpu/tile.h"

ALWAYS_INLINE const real *first_halo_row(const worker *w, const tile *t, int operand) {
  const real *row = w->halo[operand].first;
  NA_EACH_AXIS (a) row += (t->piece.first[a] - w->chunk.first[a]) * w->halo[operand].pitch[a];
  return row;
}

enum { DOT_ROWS = 8 };  // enough sums to hide the latency of a multiply-add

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

// out[token][owner] = owners . halo[operand][token]. A lane sums every GROUP-th element of one
// pair, and neighbouring lanes are added at the end.
static void dots(worker *w, const tile *t, int operand, const vec *owners, vec *out) {
  const real *first = first_halo_row(w, t, operand);
  const int64_t *offsets = row_offsets(w, t, operand);
  const int64_t groups = (w->pass->dim[operand] + GROUP - 1) / GROUP;
  prefetch_rows(w, t, HALO + operand, w->plan->row_bytes[operand]);
  for (const vec *end = out + t->vectors; out < end; out += DOT_ROWS / GROUP, offsets += DOT_ROWS) {
    vec sums[DOT_ROWS];
    const real *rows[DOT_ROWS];
    UNROLL
    for (int i = 0; i < DOT_ROWS; i++) {
      rows[i] = first + offsets[i];
      sums[i] = owners[0] * vec_repeat_group(rows[i]);
    }
    for (int64_t g = 1; g < groups; g++) {
      UNROLL
      for (int i = 0; i < DOT_ROWS; i++)
        sums[i] = vec_fma(owners[g], vec_repeat_group(rows[i] + g * GROUP), sums[i]);
    }
    UNROLL
    for (int left = DOT_ROWS / 2; left >= DOT_ROWS / GROUP; left /= 2) {
      UNROLL
      for (int i = 0; i < left; i++) sums[i] = vec_add_pairs(sums[2 * i], sums[2 * i + 1]);
    }
    UNROLL
    for (int i = 0; i < DOT_ROWS / GROUP; i++) out[i] = sums[i];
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
