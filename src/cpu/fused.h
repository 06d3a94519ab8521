// One strip of the fused operator's passes. A statistic is a quad, repeated over its vector.
#pragma once

#include "cpu/bias.h"
#include "cpu/owners.h"
#include "cpu/products.h"
#include "cpu/scatter.h"

// The statistics. Forward has a running MAXIMUM and TOTAL, which end as the lse and the factor of
// the output, and the DECAY of what earlier pieces gave. Backward keeps a query's delta, sum(P *
// dP) / sum(P) - d_lse, as CENTRE + REST, because a mean in the keys and values would magnify the
// rounding of one number.
enum { MAXIMUM, TOTAL, DECAY, LARGEST };
enum { LOG_TOTAL = MAXIMUM, CENTRE = DECAY, REST, SPARE };

// Where a tile's state has its operands, their sums, and for scatter their rows.
enum { OPERANDS, SUMS, ROWS };

ALWAYS_INLINE int place_of(const worker *w, int part, int operand) {
  const int first = operand_vectors(w, 0);
  return NA_CPU_STATISTICS + part * (first + operand_vectors(w, 1)) + operand * first;
}

ALWAYS_INLINE ivec holds(const span *owners, lane_int position) {
  return (ivec)(repeat_quad(&owners->first) <= position) &
         (ivec)(repeat_quad(&owners->end) > position);
}

ALWAYS_INLINE void finish_logits(bool masked, bool biased, const worker *w, const strip *s) {
  const vec scale = vec_splat((real)w->pass->scale);
  const int64_t line = s->line / GROUP;
  // first <= x < end is one unsigned comparison, made signed by flipping the top bits. The piece's
  // end cuts off the padding.
  ivec token = {0};
  UNROLL
  for (int lane = 0; lane < LANES; lane++) token[lane] = lane / QUAD;
  const ivec first = repeat_quad(&s->spans[2]->first), piece_end = (ivec){0} + s->extent[2];
  const ivec width =
      lane_max(lane_min(repeat_quad(&s->spans[2]->end), piece_end) - first, (ivec){0});
  const bits_vec first_column = (bits_vec)((token - first) ^ LANE_INT_MIN);
  const table_walk table = biased ? walk_of(&w->bias, s) : (table_walk){0};
  const span rows = *s->spans[1];
  EACH_TILE(s, t) {
    vec *logits = pairs_of(w, s, 0, t), maximum = vec_splat(-REAL_MAX);
    for (int z = 0; z < s->extent[0]; z++) {
      const ivec plane_width = width & holds(s->spans[0], z);
      const real *bias = biased ? table.cells + first_cell(&table, s, t, z) * QUAD : NULL;
      for (int y = 0; y < s->extent[1]; y++, logits += line) {
        const ivec line_width = (plane_width & holds(&rows, y)) ^ LANE_INT_MIN;
        bits_vec column = first_column;
        int64_t x = 0;
        do {
          vec logit =
              biased ? vec_fma(logits[x], scale, vec_load(bias + x * LANES)) : logits[x] * scale;
          if (masked) logit = vec_where_less((ivec)column, line_width, logit, vec_splat(-INFINITY));
          maximum = vec_max(maximum, logit);
          logits[x] = logit;
          column += GROUP;
        } while (++x < line);
        if (biased) bias += table.line * QUAD;
      }
    }
    UNROLL
    for (int i = 0; i < BATCH - 1; i++) logits[i] = vec_splat(-INFINITY);
    if (w->pass->forward) state_of(w, s, t)[LARGEST] = maximum;
  }
}

// Pairs 0 = scale * q . k + bias, and -inf outside the windows, up to a whole batch. Forward,
// LARGEST gets each lane's largest, and no less than -REAL_MAX, so that -inf minus it is no NaN.
static void compute_logits(worker *w, const strip *s) {
  dots(w, s, 0, place_of(w, OPERANDS, 0), 0);
  bool inside_all = s->line == s->extent[2];
  NA_EACH_AXIS (a)
    inside_all &= s->spans[a]->first[QUAD - 1] <= 0 && s->extent[a] <= s->spans[a]->end[0];
  if (prepare_bias(w, s)) {
    finish_logits(true, true, w, s);
  } else if (inside_all) {
    finish_logits(false, false, w, s);
  } else {
    finish_logits(true, false, w, s);
  }
}

// logits = exp(logits - shift). Returns each lane's sum.
ALWAYS_INLINE vec exponentiate(const strip *s, vec *logits, vec shift) {
  vec total = vec_splat(0);
  const vec *end = logits + s->vectors;
  do {
    vec weights[BATCH], sum = {0};
    UNROLL
    for (int i = 0; i < BATCH; i++) weights[i] = logits[i] - shift;
    vec_exps(weights, BATCH);
    UNROLL
    for (int i = 0; i < BATCH; i++) sum = i ? sum + weights[i] : weights[i];
    UNROLL
    for (int i = 0; i < BATCH; i++) logits[i] = weights[i];
    total += sum;
  } while ((logits += BATCH) < end);
  return total;
}

static void attend_strip(worker *w, const strip *s) {
  const int sums = place_of(w, OPERANDS, 1);
  if (s->is_first) load_owners(w, s, 0, place_of(w, OPERANDS, 0));
  compute_logits(w, s);
  EACH_TILE(s, t) {
    vec *state = state_of(w, s, t), largest = vec_group_max(state[LARGEST]), before = vec_splat(0);
    if (!s->is_first) {
      largest = vec_max(largest, state[MAXIMUM]);
      state[DECAY] = state[MAXIMUM] - largest;
      vec_exps(&state[DECAY], 1);
      before = state[TOTAL] * state[DECAY];
    }
    state[MAXIMUM] = largest;
    state[TOTAL] = before;
  }
  EACH_TILE(s, t) {
    vec *state = state_of(w, s, t);
    state[TOTAL] += exponentiate(s, pairs_of(w, s, 0, t), state[MAXIMUM]);
  }
  mix(w, s, 1, 0, sums, DECAY);
  if (!s->is_last) return;
  const bool gives_lse = w->pass->lse.data;
  EACH_TILE(s, t) {
    vec *state = state_of(w, s, t);
    const vec total = vec_group_sum(state[TOTAL]);
    // The largest logit gives weight 1, so a total below 1 is that of a row of -inf.
    state[TOTAL] = 1 / vec_max(vec_splat(1), total);
    if (gives_lse) state[MAXIMUM] += vec_log(total);
  }
  if (gives_lse) store_scalars(w, s, LSE, MAXIMUM);
  store_sums(w, s, 1, sums, TOTAL, 1);
}

// sum(P * (dP - centre)) over a piece.
ALWAYS_INLINE vec weighted_sum(const worker *w, const strip *s, int64_t tile, vec centre) {
  const vec *weights = pairs_of(w, s, 0, tile), *d_weights = pairs_of(w, s, 1, tile);
  vec even = {0}, odd = {0};
  for (int64_t i = s->vectors % 2; i < s->vectors; i += 2) {
    even = vec_fma(weights[i], d_weights[i] - centre, even);
    odd = vec_fma(weights[i + 1], d_weights[i + 1] - centre, odd);
  }
  if (s->vectors % 2) odd = vec_fma(weights[0], d_weights[0] - centre, odd);
  return vec_group_sum(even + odd);
}

// While pieces are being added, REST is sum(P * (dP - CENTRE)). SPARE has this piece's sum(P).
static void add_to_delta(const worker *w, const strip *s) {
  EACH_TILE(s, t) {
    vec *state = state_of(w, s, t);
    const vec before = state[TOTAL], total = before + vec_group_sum(state[SPARE]);
    const vec centre = (state[CENTRE] * before + weighted_sum(w, s, t, vec_splat(0))) /
                       vec_max(vec_splat(4 / REAL_MAX), total);
    state[REST] += (state[CENTRE] - centre) * before;
    state[TOTAL] = total;
    state[CENTRE] = centre;
  }
  const bool has_d_lse = s->is_last && w->pass->d_lse.data;
  if (has_d_lse) load_scalars(w, s, D_LSE, SPARE);
  EACH_TILE(s, t) {
    vec *state = state_of(w, s, t), rest = state[REST] + weighted_sum(w, s, t, state[CENTRE]);
    if (s->is_last) rest /= vec_max(vec_splat(4 / REAL_MAX), state[TOTAL]);
    state[REST] = rest = has_d_lse ? rest - state[SPARE] : rest;
    state[SPARE] = state[CENTRE] + rest;
  }
  if (s->is_last && !w->plan->gives_key_gradients) store_scalars(w, s, DELTA, SPARE);
}

// Recomputes the weights P into pairs 0, and dP = d_out . v into pairs 1.
static void recompute_weights(worker *w, const strip *s, bool find_delta) {
  if (find_delta && s->is_first) {
    load_scalars(w, s, LSE, LOG_TOTAL);
    EACH_TILE(s, t) {
      vec *state = state_of(w, s, t);
      state[LOG_TOTAL] = vec_max(vec_splat(-REAL_MAX), state[LOG_TOTAL]);
      state[TOTAL] = state[CENTRE] = state[REST] = vec_splat(0);
    }
    for (int i = 0; i < 2; i++) {
      load_owners(w, s, i, place_of(w, OPERANDS, i));
      if (w->plan->gives_key_gradients)
        WITH_DTYPE(w->pass->dtype, load_owner_rows, w, s, i, place_of(w, ROWS, i));
    }
  }
  compute_logits(w, s);
  EACH_TILE(s, t) {
    vec *state = state_of(w, s, t);
    state[SPARE] = exponentiate(s, pairs_of(w, s, 0, t), state[LOG_TOTAL]);
  }
  dots(w, s, 1, place_of(w, OPERANDS, 1), 1);
  if (find_delta) add_to_delta(w, s);
}

// A tile of several pieces needs a round of these before its query_gradient_strip.
static void delta_strip(worker *w, const strip *s) {
  if (!s->is_first || !s->is_last) recompute_weights(w, s, true);
}

static void query_gradient_strip(worker *w, const strip *s) {
  const na_pass *pass = w->pass;
  recompute_weights(w, s, s->is_first && s->is_last);
  const ivec is_owner = repeat_quad(&s->is_owner);
  EACH_TILE(s, t) {
    vec *weights = pairs_of(w, s, 0, t), *d_logits = pairs_of(w, s, 1, t);
    const vec centre = state_of(w, s, t)[CENTRE], rest = state_of(w, s, t)[REST];
    for (int64_t i = 0; i < s->vectors; i++)
      d_logits[i] = (vec)((ivec)(weights[i] * (d_logits[i] - centre - rest)) & is_owner);
    for (int64_t i = 0; !s->is_owner[QUAD - 1] && i < s->vectors; i++)
      weights[i] = (vec)((ivec)weights[i] & is_owner);
  }
  if (pass->sums_bias && !w->sweep.dense) sum_bias(w, s);
  for (int i = 0; w->plan->gives_key_gradients && i < 2; i++)
    scatter(w, s, i, 1 - i, place_of(w, ROWS, i));
  if (!pass->out[0].data) return;
  mix(w, s, 0, 1, place_of(w, SUMS, 0), -1);
  if (s->is_last) store_sums(w, s, 0, place_of(w, SUMS, 0), -1, (real)pass->scale);
}

// The lse (0) and delta (1) of the chunk's queries, each as a quad.
ALWAYS_INLINE real *query_statistics(const worker *w, int which) {
  return (real *)(w->scratch + w->plan->scratch.statistics[which]);
}

static void stage_query_statistics(const worker *w) {
  for (int which = 0; which < 2; which++) {
    const na_view *view = which ? &w->pass->delta : &w->pass->lse;
    const char *origin = na_origin(view, &w->frame, w->sweep.query_head);
    const na_box chunk = w->chunk;
    real *to = query_statistics(w, which);
    EACH_ROW (chunk, z, y) {
      const int first[3] = {z, y, chunk.first[2]};
      const char *from = origin + na_offset(view, first);
      for (int x = 0; x < na_extent(&chunk, 2); x++, to += QUAD) {
        vec_store(to, vec_max(vec_splat(-REAL_MAX),
                              vec_splat(*(const real *)(from + x * view->axis[2]))));
      }
    }
  }
}

static void key_gradient_strip(worker *w, const strip *s) {
  const na_pass *pass = w->pass;
  for (int i = 0; s->is_first && i < 2; i++) load_owners(w, s, i, place_of(w, OPERANDS, i));
  compute_logits(w, s);
  dots(w, s, 1, place_of(w, OPERANDS, 1), 1);
  const int64_t line = s->line / GROUP;
  const real *lses = query_statistics(w, 0), *deltas = query_statistics(w, 1);
  EACH_TILE(s, t) {
    vec *weights = pairs_of(w, s, 0, t), *d_logits = pairs_of(w, s, 1, t);
    int64_t i = 0;
    for (int z = 0; z < s->extent[0]; z++) {
      for (int y = 0; y < s->extent[1]; y++) {
        const int64_t first = (int64_t)(line_in_chunk(w, s, z, y) + s->spans[2][t].start) * QUAD;
        for (int64_t x = 0; x < line; x++, i++) {
          weights[i] -= vec_load(lses + first + x * LANES);
          d_logits[i] -= vec_load(deltas + first + x * LANES);
        }
      }
    }
    exponentiate(s, weights, vec_splat(0));
    for (int64_t j = 0; j < i; j++) d_logits[j] *= weights[j];
  }
  for (int operand = 0; operand < 2; operand++) {
    if (!pass->out[operand].data) continue;
    const int sums = place_of(w, SUMS, operand);
    mix(w, s, operand, 1 - operand, sums, -1);
    if (s->is_last) store_sums(w, s, operand, sums, -1, operand ? 1 : (real)pass->scale);
  }
}
