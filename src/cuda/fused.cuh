// The passes of the fused operator. Arrays of two are for a thread's two owners, and a `total` is
// the thread's own share until the four lanes of a row add theirs up.
#pragma once

#include "cuda/state.cuh"

template <typename K>
struct State<K, NA_ATTEND> {
  typename K::Operand queries[1];
  real maximum[2], total[2];  // the maximum is never -inf, so that -inf minus it is no NaN
  real sums[K::WIDTH / 8][4];
};

template <typename K>
NA_DEVICE void begin_tile(State<K, NA_ATTEND> &state, const Place &at) {
  set_operands<K>(state.queries, at);
  clear(state.sums);
  EACH (half, 2) {
    state.maximum[half] = K::IS_UNSHIFTED && at.flags & KEPT ? 0 : -REAL_MAX;
    state.total[half] = 0;
  }
}

// Turns products into weights, and rescales what earlier pieces gave.
template <typename K, template <int> class P, int N>
NA_DEVICE void exponentiate(State<K, NA_ATTEND> &state, const Place &at, const Patch &patch,
                            const P<N> &piece, real (&weights)[N][4]) {
  finish_logits(at, patch, piece, weights);
  real largest[2] = {state.maximum[0], state.maximum[1]};
  EACH (n, N)
    EACH (i, 4) largest[i / 2] = real_max(largest[i / 2], weights[n][i]);
  // The maximum may lag by SLACK, so that it seldom moves. Weights then stay below 150.
  constexpr real SLACK = 5;
  if (warp_any(largest[0] > state.maximum[0] + SLACK || largest[1] > state.maximum[1] + SLACK)) {
    EACH (half, 2) {
      const real maximum = row_max(largest[half]), decay = real_exp(state.maximum[half] - maximum);
      state.maximum[half] = maximum;
      state.total[half] *= decay;
      EACH (c, K::WIDTH / 8)
        EACH (j, 2) state.sums[c][2 * half + j] *= decay;
    }
  }
  EACH (n, N)
    EACH (i, 4) weights[n][i] = real_exp(weights[n][i] - state.maximum[i / 2]);
}

template <typename K, template <int> class P, int N>
NA_DEVICE void visit_piece(State<K, NA_ATTEND> &state, const Place &at, const Patch &patch,
                           P<N> &piece) {
  real products[1][N][4], (&weights)[N][4] = products[0];
  dot_operands<K>(state.queries, at, piece, products);
  if constexpr (K::IS_UNSHIFTED && P<N>::IS_KEPT) {
    EACH (n, N)
      EACH (i, 4)
        weights[n][i] = fast_exp2(real_fma(weights[n][i], scale_of(at) * LOG2_E, piece.bias[n][i]));
  } else {
    exponentiate(state, at, patch, piece, weights);
  }
  EACH (n, N)
    EACH (i, 4) state.total[i / 2] += weights[n][i];
  mix(state.sums, weights, piece.row + K::OPERAND_BYTES);
}

template <typename K>
NA_DEVICE bool end_round(State<K, NA_ATTEND> &state, const Place &at) {
  real totals[2], factors[2];
  EACH (half, 2) {
    totals[half] = row_sum(state.total[half]);
    factors[half] = totals[half] == 0 ? 0 : real_inverse(totals[half]);
    const bool is_in_range = totals[half] > 0x1p-40f && totals[half] < 0x1p100f;
    if (K::IS_UNSHIFTED && at.flags & KEPT && !is_in_range && exists(at, row_lane(half)))
      state.sums[0][0] = NAN;
  }
  if (at.plan.pass.lse.data) {
    store_scalars<real>(
        at, LSE, {state.maximum[0] + real_log(totals[0]), state.maximum[1] + real_log(totals[1])});
  }
  if (!is_finite(state.sums)) return false;
  store_sums<K>(at, 1, state.sums, factors);
  return true;
}

// A first round finds delta = sum(P * dP) / sum(P) - d_lse, and a second the gradients. It is kept
// as centre + rest, because a mean in the keys and values would magnify the rounding of one number.
template <typename K>
struct State<K, NA_ATTEND_DQ> {
  typename K::Operand operands[2];
  real lse[2], total[2], centre[2], rest[2];
  real sums[K::WIDTH / 8][4];
};

template <typename K>
NA_DEVICE void begin_tile(State<K, NA_ATTEND_DQ> &state, const Place &at) {
  set_operands<K>(state.operands, at);
  clear(state.sums);
  EACH (half, 2) {
    const real lse = load_shared<real>(staged_lse<K>(at, row_lane(half)));
    state.lse[half] = lse == -INFINITY ? 0 : lse;
    state.total[half] = state.centre[half] = state.rest[half] = 0;
  }
}

// Until the first round ends, rest is sum(P * (dP - centre)). 16-bit results need no centre.
template <typename K, int N>
NA_DEVICE void add_to_delta(State<K, NA_ATTEND_DQ> &state, const real (&weights)[N][4],
                            const real (&d_weights)[N][4]) {
  real total[2] = {}, sum[2] = {};
  EACH (n, N)
    EACH (i, 4) {
      total[i / 2] += weights[n][i];
      sum[i / 2] += weights[n][i] * d_weights[n][i];
    }
  EACH (half, 2) {
    if (ELEMENT > 2) {
      const real before = state.total[half],
                 all = real_max(row_sum(before + total[half]), 4 / REAL_MAX);
      const real centre = row_sum(state.centre[half] * before + sum[half]) * real_inverse(all);
      sum[half] = (state.centre[half] - centre) * before;
      EACH (n, N)
        EACH (j, 2) sum[half] += weights[n][2 * half + j] * (d_weights[n][2 * half + j] - centre);
      state.centre[half] = centre;
    }
    state.total[half] += total[half];
    state.rest[half] += sum[half];
  }
}

template <typename K, template <int> class P, int N>
NA_DEVICE void visit_piece(State<K, NA_ATTEND_DQ> &state, const Place &at, const Patch &patch,
                           P<N> &piece) {
  real products[2][N][4], (&weights)[N][4] = products[0], (&d_weights)[N][4] = products[1];
  dot_operands<K>(state.operands, at, piece, products);
  finish_logits(at, patch, piece, weights);
  EACH (n, N)
    EACH (i, 4) weights[n][i] = real_exp(weights[n][i] - state.lse[i / 2]);
  if (at.flags & FIRST_ROUND) {
    add_to_delta(state, weights, d_weights);
    return;
  }
  EACH (n, N)
    EACH (i, 4)
      weights[n][i] *=
          d_weights[n][i] - (ELEMENT > 2 ? state.centre[i / 2] : 0) - state.rest[i / 2];
  add_bias_sums(at, patch, piece, weights);
  mix(state.sums, weights, sliced_row<K>(at, piece));
}

template <typename K>
NA_DEVICE bool end_round(State<K, NA_ATTEND_DQ> &state, const Place &at) {
  const na_pass &pass = at.plan.pass;
  if (!(at.flags & FIRST_ROUND)) {
    if (pass.out[0].data) store_sums<K>(at, 0, state.sums, {scale_of(at), scale_of(at)});
    return true;
  }
  EACH (half, 2) {
    const real total = real_max(row_sum(state.total[half]), 4 / REAL_MAX);
    state.rest[half] = row_sum(state.rest[half]) * real_inverse(total);
    if (pass.d_lse.data)
      state.rest[half] -= load_global<real>(owner_row(at, D_LSE, row_lane(half)));
  }
  const real deltas[2] = {state.centre[0] + state.rest[0], state.centre[1] + state.rest[1]};
  if (pass.delta_follows_lse) {
    store_scalars<Run<real, 2>>(at, DELTA,
                                {{{state.lse[0], deltas[0]}}, {{state.lse[1], deltas[1]}}});
  } else {
    store_scalars(at, DELTA, deltas);
  }
  return true;
}

template <typename K>
struct State<K, NA_ATTEND_DKV> {
  typename K::Operand operands[2];
  real sums[2][K::WIDTH / 8][4];
};

template <typename K>
NA_DEVICE void begin_tile(State<K, NA_ATTEND_DKV> &state, const Place &at) {
  set_operands<K>(state.operands, at);
  EACH (i, 2) clear(state.sums[i]);
}

template <typename K, template <int> class P, int N>
NA_DEVICE void visit_piece(State<K, NA_ATTEND_DKV> &state, const Place &at, const Patch &patch,
                           P<N> &piece) {
  real products[2][N][4], (&weights)[N][4] = products[0], (&d_logits)[N][4] = products[1];
  dot_operands<K>(state.operands, at, piece, products);
  finish_logits(at, patch, piece, weights);
  Run<real, 2> own = load_shared<Run<real, 2>>(piece.row + 2 * K::OPERAND_BYTES), queries[N][2];
  if (own.values[0] == -INFINITY) own.values[0] = 0;
  exchange(at, own, queries);
  EACH (n, N)
    EACH (j, 2) {
      const real lse = queries[n][j].values[0], delta = queries[n][j].values[1];
      EACH (half, 2) {
        const int i = 2 * half + j;
        weights[n][i] = real_exp(weights[n][i] - lse);
        d_logits[n][i] = weights[n][i] * (d_logits[n][i] - delta);
      }
    }
  const int row = sliced_row<K>(at, piece);
  mix(state.sums[0], d_logits, row);
  mix(state.sums[1], weights, row + K::OPERAND_BYTES);
}

template <typename K>
NA_DEVICE bool end_round(State<K, NA_ATTEND_DKV> &state, const Place &at) {
  EACH (i, 2) {
    const real factor = i ? 1 : scale_of(at);
    if (at.plan.pass.out[i].data) store_sums<K>(at, i, state.sums[i], {factor, factor});
  }
  return true;
}
