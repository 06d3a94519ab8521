// One piece of the fused operator's passes. A statistic is a quad, repeated over its vector.
#pragma once

#include "cpu/bias.h"
#include "cpu/owners.h"
#include "cpu/products.h"
#include "cpu/scatter.h"

ALWAYS_INLINE ivec holds(const span *owners, lane_int position) {
  return (ivec)(repeat_quad(&owners->first) <= position) &
         (ivec)(repeat_quad(&owners->end) > position);
}

ALWAYS_INLINE vec finish_logits(bool masked, bool biased, const worker *w, const tile *t,
                                vec *logits) {
  const vec scale = vec_splat((real)w->pass->scale);
  const int line = t->line / GROUP;
  // first <= x < end is one unsigned comparison, made signed by flipping the top bits. The piece's
  // end cuts off the padding.
  ivec token = {0};
  UNROLL
  for (int lane = 0; lane < LANES; lane++) token[lane] = lane / QUAD;
  const ivec first = repeat_quad(&t->spans[2]->first), piece_end = (ivec){0} + t->piece.end[2];
  const ivec width =
      lane_max(lane_min(repeat_quad(&t->spans[2]->end), piece_end) - first, (ivec){0});
  const bits_vec first_column = (bits_vec)((token + t->piece.first[2] - first) ^ LANE_INT_MIN);
  const table_walk table = biased ? walk_of(&w->bias, t) : (table_walk){0};
  vec maximum = vec_splat(-REAL_MAX);
  for (int z = 0; z < t->extent[0]; z++) {
    const ivec plane_width = width & holds(t->spans[0], t->piece.first[0] + z);
    for (int y = 0; y < t->extent[1]; y++, logits += line) {
      const ivec line_width =
          (plane_width & holds(t->spans[1], t->piece.first[1] + y)) ^ LANE_INT_MIN;
      bits_vec column = first_column;
      for (int x = 0; x < line; x++, column += GROUP) {
        vec logit = biased ? vec_fma(logits[x], scale, vec_load(cell_at(&table, z, y, x)))
                           : logits[x] * scale;
        if (masked) logit = vec_where_less((ivec)column, line_width, logit, vec_splat(-INFINITY));
        maximum = vec_max(maximum, logit);
        logits[x] = logit;
      }
    }
  }
  UNROLL
  for (int i = 0; i < BATCH - 1; i++) logits[i] = vec_splat(-INFINITY);
  return maximum;
}

// logits = scale * q . k + bias, and -inf outside the windows, up to a whole batch. Returns each
// lane's largest, and no less than -REAL_MAX, so that subtracting it from -inf gives no NaN.
static vec compute_logits(worker *w, const tile *t, const vec *owners, vec *logits) {
  dots(w, t, 0, owners, logits);
  if (prepare_bias(w, t)) return finish_logits(true, true, w, t, logits);
  bool inside_all = t->line == t->extent[2];
  NA_EACH_AXIS (a)
    inside_all &=
        t->spans[a]->first[QUAD - 1] <= t->piece.first[a] && t->piece.end[a] <= t->spans[a]->end[0];
  return inside_all ? finish_logits(false, false, w, t, logits)
                    : finish_logits(true, false, w, t, logits);
}

// logits = exp(logits - shift). Returns each lane's sum.
ALWAYS_INLINE vec exponentiate(const tile *t, vec *logits, vec shift) {
  vec total = vec_splat(0);
  for (const vec *end = logits + t->vectors; logits < end; logits += BATCH) {
    vec weights[BATCH], sum = {0};
    UNROLL
    for (int i = 0; i < BATCH; i++) weights[i] = logits[i] - shift;
    vec_exps(weights, BATCH);
    UNROLL
    for (int i = 0; i < BATCH; i++) sum = i ? sum + weights[i] : weights[i];
    UNROLL
    for (int i = 0; i < BATCH; i++) logits[i] = weights[i];
    total += sum;
  }
  return total;
}

static void attend_piece(worker *w, const tile *t) {
  vec *maximum = t->state, *total = t->state + 1, *weights = pairs_of(w, 0);
  vec *queries = t->state + NA_CPU_STATISTICS, *sums = queries + operand_vectors(w, 0);
  if (t->is_first) load_owners(w, t, 0, queries);
  vec largest = vec_group_max(compute_logits(w, t, queries, weights));
  vec decay = vec_splat(0), before = vec_splat(0);
  if (!t->is_first) {
    largest = vec_max(largest, *maximum);
    decay = *maximum - largest;
    vec_exps(&decay, 1);
    before = *total * decay;
  }
  *maximum = largest;
  *total = before + vec_group_sum(exponentiate(t, weights, largest));
  // The largest logit gives weight 1, so a total below 1 is that of a row of -inf.
  const vec factors = 1 / vec_max(vec_splat(1), *total);
  mix(w, t, 1, weights, decay, sums);
  if (!t->is_last) return;
  store_sums(w, t, 1, sums, factors);
  if (!w->pass->lse.data) return;
  EACH_OWNER (o) largest[o] += real_log((*total)[o]);
  store_scalars(w, t, LSE, largest);
}

// The state of a backward tile: its two operands, their gradients, and for scatter their rows.
typedef struct gradient_state {
  vec *operands[2], *sums[2], *rows[2];
} gradient_state;

ALWAYS_INLINE gradient_state gradient_state_of(const worker *w, const tile *t) {
  const int first = operand_vectors(w, 0), both = first + operand_vectors(w, 1);
  vec *state = t->state + NA_CPU_STATISTICS;
  return (gradient_state){{state, state + first},
                          {state + both, state + both + first},
                          {state + 2 * both, state + 2 * both + first}};
}

// The statistics of a query's tile. Its delta, sum(P * dP) / sum(P) - d_lse, is kept as
// CENTRE + REST, because a mean in the keys and values would magnify the rounding of one number.
enum { LOG_TOTAL, TOTAL, CENTRE, REST };

// sum(P * (dP - centre)) over a piece.
ALWAYS_INLINE vec weighted_sum(const worker *w, const tile *t, vec centre) {
  const vec *weights = pairs_of(w, 0), *d_weights = pairs_of(w, 1);
  vec sums[2] = {{0}, {0}};
  for (int i = 0; i < t->vectors; i += 2) {
    UNROLL
    for (int j = 0; j < 2; j++)
      sums[j] = vec_fma(weights[i + j], d_weights[i + j] - centre, sums[j]);
  }
  return vec_group_sum(sums[0] + sums[1]);
}

// While pieces are being added, REST is sum(P * (dP - CENTRE)).
static void add_to_delta(const worker *w, const tile *t, vec piece_total) {
  vec *statistics = t->state;
  const vec before = statistics[TOTAL], total = before + piece_total;
  const vec inverse = 1 / vec_max(vec_splat(4 / REAL_MAX), total);
  const vec centre = (statistics[CENTRE] * before + weighted_sum(w, t, vec_splat(0))) * inverse;
  statistics[REST] += (statistics[CENTRE] - centre) * before + weighted_sum(w, t, centre);
  statistics[TOTAL] = total;
  statistics[CENTRE] = centre;
  if (!t->is_last) return;
  statistics[REST] *= inverse;
  if (w->pass->d_lse.data) statistics[REST] -= load_scalars(w, t, D_LSE);
  store_scalars(w, t, DELTA, centre + statistics[REST]);
}

// Recomputes the weights P into pairs 0, and dP = d_out . v into pairs 1.
static void query_weights_piece(worker *w, const tile *t, bool find_delta) {
  const gradient_state state = gradient_state_of(w, t);
  vec *statistics = t->state;
  if (find_delta && t->is_first) {
    statistics[LOG_TOTAL] = vec_max(vec_splat(-REAL_MAX), load_scalars(w, t, LSE));
    statistics[TOTAL] = statistics[CENTRE] = statistics[REST] = vec_splat(0);
    prefetch_rows(w, t, LSE, sizeof(real));
    for (int i = 0; i < 2; i++) {
      load_owners(w, t, i, state.operands[i]);
      if (w->plan->gives_key_gradients) load_owner_rows(w, t, i, state.rows[i]);
    }
  }
  compute_logits(w, t, state.operands[0], pairs_of(w, 0));
  const vec total = exponentiate(t, pairs_of(w, 0), statistics[LOG_TOTAL]);
  dots(w, t, 1, state.operands[1], pairs_of(w, 1));
  if (find_delta) add_to_delta(w, t, vec_group_sum(total));
}

// A tile of several pieces needs a round of these before its query_gradient_piece.
static void delta_piece(worker *w, const tile *t) {
  if (!t->is_first || !t->is_last) query_weights_piece(w, t, true);
}

static void query_gradient_piece(worker *w, const tile *t) {
  const na_pass *pass = w->pass;
  const gradient_state state = gradient_state_of(w, t);
  query_weights_piece(w, t, t->is_first && t->is_last);
  vec *d_logits = pairs_of(w, 1), *sums = state.sums[0];
  vec *weights = pairs_of(w, 0);
  const vec centre = t->state[CENTRE], rest = t->state[REST];
  const ivec is_owner = repeat_quad(&t->is_owner);
  for (int i = 0, count = t->vectors; i < count; i++) {
    weights[i] = (vec)((ivec)weights[i] & is_owner);
    d_logits[i] = (vec)((ivec)(weights[i] * (d_logits[i] - centre - rest)) & is_owner);
  }
  if (w->plan->gives_key_gradients) {
    scatter(w, t, 0, d_logits, state.rows[0]);
    scatter(w, t, 1, weights, state.rows[1]);
  }
  if (pass->sums_bias && !w->sweep.dense) sum_bias(w, t, d_logits);
  if (!pass->out[0].data) return;
  mix(w, t, 0, d_logits, vec_splat(1), sums);
  if (t->is_last) store_sums(w, t, 0, sums, vec_splat((real)pass->scale));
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

static void key_gradient_piece(worker *w, const tile *t) {
  const na_pass *pass = w->pass;
  const gradient_state state = gradient_state_of(w, t);
  vec *d_logits = pairs_of(w, 0), *weights = pairs_of(w, 1);
  for (int i = 0; t->is_first && i < 2; i++) load_owners(w, t, i, state.operands[i]);
  compute_logits(w, t, state.operands[0], weights);
  dots(w, t, 1, state.operands[1], d_logits);
  const int line = t->line / GROUP;
  const real *lses = query_statistics(w, 0), *deltas = query_statistics(w, 1);
  const na_box piece = t->piece, chunk = w->chunk;
  int i = 0;
  EACH_ROW (piece, z, y) {
    const int first = index_in(&chunk, z, y, piece.first[2]) * QUAD;
    for (int x = 0; x < line; x++, i++) {
      weights[i] -= vec_load(lses + first + x * LANES);
      d_logits[i] -= vec_load(deltas + first + x * LANES);
    }
  }
  exponentiate(t, weights, vec_splat(0));
  for (int j = 0; j < i; j++) d_logits[j] *= weights[j];
  for (int operand = 0; operand < 2; operand++) {
    if (!pass->out[operand].data) continue;
    mix(w, t, operand, pairs_of(w, operand), vec_splat(1), state.sums[operand]);
    if (t->is_last)
      store_sums(w, t, operand, state.sums[operand], vec_splat(operand ? 1 : (real)pass->scale));
  }
}
