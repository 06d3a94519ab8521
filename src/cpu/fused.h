// One piece of the fused operator's passes.
#pragma once

#include "cpu/bias.h"
#include "cpu/products.h"

ALWAYS_INLINE ivec holds(span lanes, lane_int position) {
  return (ivec)(lanes.first <= position) & (ivec)(lanes.end > position);
}

ALWAYS_INLINE vec finish_logits(bool masked, bool biased, const worker *w, const tile *t,
                                vec *logits) {
  const vec scale = vec_splat((real)w->pass->scale);
  const na_box piece = t->piece;
  const span zs = *t->spans[0], ys = *t->spans[1], xs = *t->spans[2];
  vec maximum = vec_splat(-REAL_MAX);
  EACH_ROW (piece, z, y) {
    const vec *bias = biased ? table_row(&w->bias, t, z, y) : NULL;
    // first <= x < end is one unsigned comparison, made signed by flipping the top bits.
    const ivec in_row = holds(zs, z) & holds(ys, y);
    const ivec width = ((xs.end - xs.first) & in_row) ^ LANE_INT_MIN;
    bits_vec column = (bits_vec)((piece.first[2] - xs.first) ^ LANE_INT_MIN);
    for (int x = 0; x < na_extent(&piece, 2); x++, column += 1) {
      vec logit = biased ? vec_fma(*logits, scale, bias[x]) : *logits * scale;
      if (masked) logit = vec_where_less((ivec)column, width, logit, vec_splat(-INFINITY));
      maximum = vec_max(maximum, logit);
      *logits++ = logit;
    }
  }
  return maximum;
}

// logits[token] = scale * q . k + bias, and -inf outside the windows. Returns each lane's largest,
// and no less than -REAL_MAX, so that subtracting it from -inf gives no NaN.
static vec compute_logits(worker *w, const tile *t, const vec *owners, vec *logits) {
  dots(w, t, 0, owners, logits);
  if (prepare_bias(w, t)) return finish_logits(true, true, w, t, logits);
  const na_box common = reach_of_lanes(t, LANES - 1, 0);
  return na_contains(&common, &t->piece) ? finish_logits(false, false, w, t, logits)
                                         : finish_logits(true, false, w, t, logits);
}

static void attend_piece(worker *w, const tile *t) {
  vec *maximum = t->state, *total = t->state + 1, *weights = pairs_of(w, 0);
  vec *queries = t->state + NA_CPU_STATISTICS, *sums = queries + w->plan->padded_dim[0];
  if (t->is_first) load_owners(w, t, 0, queries);
  vec largest = compute_logits(w, t, queries, weights), decay = vec_splat(0), sum = vec_splat(0);
  if (!t->is_first) {
    largest = vec_max(largest, *maximum);
    decay = vec_exp(*maximum - largest);
    sum = *total * decay;
  }
  vec piece_sum = vec_splat(0);
  for (int i = 0, count = t->tokens; i < count; i++)
    piece_sum += weights[i] = vec_exp(weights[i] - largest);
  *maximum = largest;
  *total = sum += piece_sum;
  mix(w, t, 1, weights, decay, sums);
  if (!t->is_last) return;
  // The largest logit gives weight 1, so a sum below 1 is that of a row of -inf.
  store_sums(w, t, 1, sums, 1 / vec_max(vec_splat(1), sum));
  if (!w->pass->lse.data) return;
  for (int lane = 0; lane < LANES; lane++) largest[lane] += real_log(sum[lane]);
  store_scalars(w, t, &w->pass->lse, largest);
}

// The state of a backward tile: its two operands by lanes, then their gradients by rows.
typedef struct gradient_state {
  vec *operands[2], *sums[2];
} gradient_state;

ALWAYS_INLINE gradient_state gradient_state_of(const worker *w, const tile *t) {
  const int first = w->plan->padded_dim[0], both = first + w->plan->padded_dim[1];
  vec *state = t->state + NA_CPU_STATISTICS;
  return (gradient_state){{state, state + first}, {state + both, state + both + first}};
}

// The statistics of a query's tile. Its delta, sum(P * dP) / sum(P) - d_lse, is kept as
// CENTRE + REST, because a mean in the keys and values would magnify the rounding of one number.
enum { LSE, TOTAL, CENTRE, REST };

// While pieces are being added, REST is sum(P * (dP - CENTRE)).
static void add_to_delta(const worker *w, const tile *t, vec piece_total, vec piece_sum) {
  const vec *weights = pairs_of(w, 0), *d_weights = pairs_of(w, 1);
  vec *statistics = t->state;
  const vec before = statistics[TOTAL], total = before + piece_total;
  const vec inverse = 1 / vec_max(vec_splat(4 / REAL_MAX), total);
  const vec centre = (statistics[CENTRE] * before + piece_sum) * inverse;
  vec rest = statistics[REST] + (statistics[CENTRE] - centre) * before;
  for (int i = 0, count = t->tokens; i < count; i++) rest += weights[i] * (d_weights[i] - centre);
  statistics[TOTAL] = total;
  statistics[CENTRE] = centre;
  statistics[REST] = rest;
  if (!t->is_last) return;
  statistics[REST] *= inverse;
  if (w->pass->d_lse.data) statistics[REST] -= load_scalars(w, t, &w->pass->d_lse);
  store_scalars(w, t, &w->pass->delta, centre + statistics[REST]);
}

// Recomputes the weights P into pairs 0, and dP = d_out . v into pairs 1.
static void query_weights_piece(worker *w, const tile *t, bool find_delta) {
  const gradient_state state = gradient_state_of(w, t);
  vec *statistics = t->state, *weights = pairs_of(w, 0), *d_weights = pairs_of(w, 1);
  if (find_delta && t->is_first) {
    for (int i = 0; i < 2; i++) load_owners(w, t, i, state.operands[i]);
    statistics[LSE] = vec_max(vec_splat(-REAL_MAX), load_scalars(w, t, &w->pass->lse));
    statistics[TOTAL] = statistics[CENTRE] = statistics[REST] = vec_splat(0);
  }
  compute_logits(w, t, state.operands[0], weights);
  dots(w, t, 1, state.operands[1], d_weights);
  const vec lse = statistics[LSE];
  vec total = vec_splat(0), sum = vec_splat(0);
  for (int i = 0, count = t->tokens; i < count; i++) {
    total += weights[i] = vec_exp(weights[i] - lse);
    sum = vec_fma(weights[i], d_weights[i], sum);
  }
  if (find_delta) add_to_delta(w, t, total, sum);
}

// A tile of several pieces needs a round of these before its query_gradient_piece.
static void delta_piece(worker *w, const tile *t) {
  if (!t->is_first || !t->is_last) query_weights_piece(w, t, true);
}

static void query_gradient_piece(worker *w, const tile *t) {
  const na_pass *pass = w->pass;
  query_weights_piece(w, t, t->is_first && t->is_last);
  vec *d_logits = pairs_of(w, 0), *sums = gradient_state_of(w, t).sums[0];
  const vec *d_weights = pairs_of(w, 1), centre = t->state[CENTRE], rest = t->state[REST];
  for (int i = 0, count = t->tokens; i < count; i++) d_logits[i] *= d_weights[i] - centre - rest;
  if (pass->sums_bias && !w->sweep.dense) sum_bias(w, t, d_logits);
  if (!pass->out[0].data) return;
  mix(w, t, 0, d_logits, vec_splat(1), sums);
  if (t->is_last) store_sums(w, t, 0, sums, vec_splat((real)pass->scale));
}

static void key_gradient_piece(worker *w, const tile *t) {
  const na_pass *pass = w->pass;
  const gradient_state state = gradient_state_of(w, t);
  vec *d_logits = pairs_of(w, 0), *weights = pairs_of(w, 1);
  for (int i = 0; t->is_first && i < 2; i++) load_owners(w, t, i, state.operands[i]);
  compute_logits(w, t, state.operands[0], weights);
  dots(w, t, 1, state.operands[1], d_logits);
  const na_box piece = t->piece;
  const char *lses = na_origin(&pass->lse, &w->frame, w->sweep.query_head);
  const char *deltas = na_origin(&pass->delta, &w->frame, w->sweep.query_head);
  const int64_t lse_step = pass->lse.axis[2], delta_step = pass->delta.axis[2];
  int i = 0;
  EACH_ROW (piece, z, y) {
    const int first[3] = {z, y, piece.first[2]};
    const char *lse_row = lses + na_offset(&pass->lse, first),
               *delta_row = deltas + na_offset(&pass->delta, first);
    for (int x = 0; x < na_extent(&piece, 2); x++, i++) {
      const vec lse =
          vec_max(vec_splat(-REAL_MAX), vec_splat(*(const real *)(lse_row + x * lse_step)));
      weights[i] = vec_exp(weights[i] - lse);
      d_logits[i] = weights[i] * (d_logits[i] - *(const real *)(delta_row + x * delta_step));
    }
  }
  for (int operand = 0; operand < 2; operand++) {
    if (!pass->out[operand].data) continue;
    mix(w, t, operand, pairs_of(w, operand), vec_splat(1), state.sums[operand]);
    if (t->is_last)
      store_sums(w, t, operand, state.sums[operand], vec_splat(operand ? 1 : (real)pass->scale));
  }
}
