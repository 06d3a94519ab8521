// The two products that do all the arithmetic. Both read each halo row whole and in place.
#pragma once

#include "cpu/prefetch.h"

ALWAYS_INLINE const real *first_halo_row(const worker *w, const strip *s, int operand,
                                         int64_t tile) {
  const halo_rows *halo = &w->halo[operand];
  return halo->first + s->spans[0]->start * halo->pitch[0] + s->spans[1]->start * halo->pitch[1] +
         s->spans[2][tile].start * halo->pitch[2];
}

// Eight sums hide the latency of a multiply-add.
enum { SPLIT = QUAD / GROUP, DOT_ROWS = SPLIT == 1 ? 8 : 4 };

// The offsets of a piece's rows from its first. Padding repeats a real row.
ALWAYS_INLINE const int64_t *row_offsets(worker *w, const strip *s, int operand) {
  halo_rows *halo = &w->halo[operand];
  int64_t *offsets = (int64_t *)(w->scratch + w->plan->scratch.offsets[operand]), *next = offsets;
  const uint32_t shape =
      (uint32_t)s->extent[0] << 20 ^ (uint32_t)s->extent[1] << 10 ^ (uint32_t)s->extent[2];
  if (halo->listed_shape == shape) return offsets;
  halo->listed_shape = shape;
  const int64_t line = s->line, plane = s->extent[1] * line;
  const int64_t pitch[3] = {halo->pitch[0], halo->pitch[1], halo->pitch[2]};
  for (int64_t x = 0; x < line; x++) *next++ = x < s->extent[2] ? x * pitch[2] : 0;
  for (int64_t x = 0; x < line; x++) {
    for (int64_t y = 1, offset = offsets[x]; y < s->extent[1]; y++)
      offsets[y * line + x] = offset += pitch[1];
  }
  for (next = offsets + plane; next < offsets + s->extent[0] * plane; next++)
    *next = next[-plane] + pitch[0];
  for (int i = 0; i < DOT_ROWS; i++) next[i] = 0;
  return offsets;
}

// A step takes four elements: each lane sums one of them for one pair, over SPLIT vectors a token.
// With a `pitch`, `out` is [owner][token].
ALWAYS_INLINE void dot_rows(bool by_owner, bool adds, const vec *owners, int64_t steps,
                            const real *first, const int64_t *offsets, real *out, int64_t pitch) {
  vec sums[DOT_ROWS * SPLIT];
  const real *rows[DOT_ROWS];
  UNROLL
  for (int i = 0; i < DOT_ROWS; i++) {
    rows[i] = first + offsets[i];
    UNROLL
    for (int j = 0; j < SPLIT; j++) sums[i * SPLIT + j] = owners[j] * vec_repeat_quad(rows[i]);
  }
  for (int64_t element = QUAD; element < steps * QUAD; element += QUAD) {
    UNROLL
    for (int i = 0; i < DOT_ROWS; i++) {
      const vec elements = vec_repeat_quad(rows[i] + element);
      UNROLL
      for (int j = 0; j < SPLIT; j++) {
        const vec own = *(const vec *)((const real *)(owners + j) + element * QUAD);
        sums[i * SPLIT + j] = vec_fma(own, elements, sums[i * SPLIT + j]);
      }
    }
  }
  UNROLL
  for (int i = 0; i < DOT_ROWS / GROUP; i++) {
    if (by_owner) {
      const vec *from = sums + i / SPLIT * QUAD * SPLIT + i % SPLIT;
      const vec tokens[QUAD] = {from[0], from[SPLIT], from[2 * SPLIT], from[3 * SPLIT]};
      store_quads(out + i % SPLIT * GROUP * pitch + i / SPLIT * QUAD, pitch, vec_sum_quads(tokens),
                  adds);
    } else {
      const vec totals = vec_transpose_quads(vec_sum_quads(sums + i * QUAD));
      vec_store(out + i * LANES, adds ? vec_load(out + i * LANES) + totals : totals);
    }
  }
}

ALWAYS_INLINE void dots_as(bool by_owner, worker *w, const strip *s, int operand, int state,
                           int pairs) {
  enum { MOST_STEPS = 64 };  // in a running sum, which bounds its rounding error
  const int64_t *offsets = row_offsets(w, s, operand), *end = offsets + s->vectors * GROUP;
  const int64_t steps = (w->pass->dim[operand] + QUAD - 1) / QUAD, pitch = row_pitch(s);
  const int advance = by_owner ? DOT_ROWS : DOT_ROWS * QUAD;
  const lookahead ahead[] = {look_ahead(w, s, OWNER + operand, true),
                             look_ahead(w, s, HALO + operand, true),
                             look_ahead(w, s, by_owner ? WEIGHTS : LSE, !operand)};
  EACH_TILE(s, t) {
    UNROLL
    for (int i = 0; i < 3; i++) prefetch_tile(&ahead[i], t);
    const real *first = first_halo_row(w, s, operand, t);
    const vec *owners = state_of(w, s, t) + state;
    real *out = (real *)pairs_of(w, s, pairs, t);
    for (const int64_t *rows = offsets; rows < end; rows += DOT_ROWS, out += advance)
      dot_rows(by_owner, false, owners, na_min64(steps, MOST_STEPS), first, rows, out, pitch);
  }
  for (int64_t step = MOST_STEPS; step < steps; step += MOST_STEPS) {
    EACH_TILE(s, t) {
      real *out = (real *)pairs_of(w, s, pairs, t);
      for (const int64_t *rows = offsets; rows < end; rows += DOT_ROWS, out += advance) {
        dot_rows(by_owner, true, state_of(w, s, t) + state + step * SPLIT,
                 na_min64(steps - step, MOST_STEPS), first_halo_row(w, s, operand, t) + step * QUAD,
                 rows, out, pitch);
      }
    }
  }
}

// pairs[token][owner] = owners . halo[operand][token], with each tile's owners `state` vectors into
// its state.
static void dots(worker *w, const strip *s, int operand, int state, int pairs) {
  dots_as(false, w, s, operand, state, pairs);
}

// The same into pairs 0, as [owner][token].
static void dots_by_owner(worker *w, const strip *s, int state) {
  dots_as(true, w, s, 0, state, 0);
}

enum { MOST_MIX_VECTORS = REGISTERS == 16 ? 3 : 4 };

// What a mix takes. Its sums are `state` vectors into each tile's state.
typedef struct mixing {
  bool by_owner;
  int operand, pairs, state;
  int decay;  // the statistic that scales the sums so far, or -1
} mixing;

// Mixes `count` vectors of each row, from vector `column`. A row's last vector ends with the row.
ALWAYS_INLINE void mix_columns(int count, int column, const worker *w, const strip *s, mixing m) {
  const int64_t *pitch = w->halo[m.operand].pitch, step = pitch[2];
  const int last_vector = na_max(w->pass->dim[m.operand] - LANES, 0),
            first = na_min(column * LANES, last_vector);
  const int64_t last = na_min((column + count - 1) * LANES, last_vector) - first;
  const int64_t token_pitch = m.by_owner ? 1 : QUAD, owner_pitch = m.by_owner ? row_pitch(s) : 1;
  const int64_t length = s->extent[2] * token_pitch, line = s->line * token_pitch;
  const int64_t vectors = operand_vectors(w, m.operand) / QUAD;
  // The first and the last columns share the prefetches.
  const bool is_front = column == 0, is_back = column + count == vectors;
  const lookahead ahead[] = {
      look_ahead(w, s, HALO + m.operand, is_front && m.operand >= na_owner_operands(w->pass->kind)),
      look_ahead(w, s, OUT + m.operand, is_back), look_ahead(w, s, WEIGHTS, is_back)};
  EACH_TILE(s, t) {
    UNROLL
    for (int i = 0; i < 2 + m.by_owner; i++) prefetch_tile(&ahead[i], t);
    const real *weights = (const real *)pairs_of(w, s, m.pairs, t);
    const real *plane = first_halo_row(w, s, m.operand, t) + first;
    vec sums[QUAD][MOST_MIX_VECTORS];
    EACH_OWNER (o) {
      UNROLL
      for (int j = 0; j < count; j++) sums[o][j] = vec_splat(0);
    }
    int z = 0;
    do {
      int y = 0;
      do {
        const real *weight = weights, *row = plane + z * pitch[0] + y * pitch[1];
        do {
          vec value[MOST_MIX_VECTORS];
          UNROLL
          for (int j = 0; j < count; j++)
            value[j] = vec_load(row + (j < count - 1 ? j * LANES : last));
          EACH_OWNER (o) {
            const vec factor = vec_splat(weight[o * owner_pitch]);
            UNROLL
            for (int j = 0; j < count; j++) sums[o][j] = vec_fma(factor, value[j], sums[o][j]);
          }
          row += step;
          weight += token_pitch;
        } while (weight != weights + length);
        weights += line;
      } while (++y < s->extent[1]);
    } while (++z < s->extent[0]);
    vec *state = state_of(w, s, t), *out = state + m.state + column;
    if (!s->is_first) {
      EACH_OWNER (o) {
        const vec decay = vec_splat(m.decay < 0 ? 1 : state[m.decay][o]);
        UNROLL
        for (int j = 0; j < count; j++)
          sums[o][j] = vec_fma(out[o * vectors + j], decay, sums[o][j]);
      }
    }
    EACH_OWNER (o) {
      UNROLL
      for (int j = 0; j < count; j++) out[o * vectors + j] = sums[o][j];
    }
  }
}

ALWAYS_INLINE void mix_as(const worker *w, const strip *s, mixing m) {
  const int vectors = operand_vectors(w, m.operand) / QUAD;
  for (int column = 0, count; column < vectors; column += count) {
    const int left = vectors - column;
    count = left == MOST_MIX_VECTORS + 1 ? (left + 1) / 2 : na_min(left, MOST_MIX_VECTORS);
    UNROLL
    for (int fixed = 1; fixed <= MOST_MIX_VECTORS; fixed++) {
      if (count == fixed) mix_columns(fixed, column, w, s, m);
    }
  }
}

// sums[owner] = sums[owner] * decay[owner] + pairs[token][owner] x halo[operand][token]. A tile's
// first piece replaces the sums.
static void mix(const worker *w, const strip *s, int operand, int pairs, int state, int decay) {
  mix_as(w, s, (mixing){false, operand, pairs, state, decay});
}

// The same from pairs 0, as [owner][token], with no decay.
static void mix_by_owner(const worker *w, const strip *s, int state) {
  mix_as(w, s, (mixing){true, 0, 0, state, -1});
}
