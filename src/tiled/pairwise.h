// One query's output, pair by pair. The tiled mix multiplies the values outside a window by zero,
// which spreads a NaN or Inf over the tile, so a forward output that is not finite is redone here.
//
// The includer provides `real`, real_exp, load_element, store_element, PAIRWISE_DIMS and
// PAIRWISE_LINKAGE.
#pragma once

#include <math.h>

#include "tiled/pass.h"

typedef struct pairwise_sums {
  real values[PAIRWISE_DIMS];
  real maximum, total;  // of the softmax so far
} pairwise_sums;

// Returns the weight of `logit`, having rescaled the sums if it is the largest so far.
NA_KERNEL_INLINE real pairwise_softmax(pairwise_sums *sums, real logit) {
  if (logit == -INFINITY) return 0;
  if (logit > sums->maximum) {
    const real decay = real_exp(sums->maximum - logit);
    NA_UNROLL
    for (int i = 0; i < PAIRWISE_DIMS; i++) sums->values[i] *= decay;
    sums->total *= decay;
    sums->maximum = logit;
  }
  const real weight = real_exp(logit - sums->maximum);
  sums->total += weight;
  return weight;
}

NA_KERNEL_INLINE real pairwise_logit(const na_pass *pass, const na_frame *frame,
                                     const na_sweep *sweep, const int query[3], const int key[3]) {
  const na_view *keys = &pass->halo[na_halo_index(false, sweep->dense)];
  const char *q = na_address(pass->owner, frame, frame->head, query);
  const char *k = na_address(keys, frame, sweep->head, key);
  real dot = 0;
  for (int d = 0; d < pass->dim[0]; d++) {
    dot += load_element(pass->dtype, q + d * pass->owner[0].dim) *
           load_element(pass->dtype, k + d * keys->dim);
  }
  dot *= (real)pass->scale;
  if (sweep->dense || !pass->bias.data) return dot;
  int index[3];
  NA_EACH_AXIS (a) index[a] = key[a] - query[a] + pass->window[a].size - 1;
  const int64_t offset = frame->head * pass->bias.head + na_offset(&pass->bias, index);
  return dot + load_element(pass->bias_dtype, pass->bias.data + offset);
}

NA_KERNEL_INLINE real pairwise_weight(const na_pass *pass, const na_frame *frame, bool dense,
                                      const int query[3], const na_box *keys, const int key[3]) {
  int slot = dense ? pass->slots : 0;
  NA_EACH_AXIS (a) slot += (key[a] - keys->first[a]) * na_slot_pitch(pass, a);
  const na_view *view = &pass->weights;
  const char *row = na_address(view, frame, frame->head, query);
  return load_element(pass->dtype, row + slot * view->dim);
}

// Writes up to PAIRWISE_DIMS elements, from `first_dim`, for a pass of kind NA_MIX or NA_ATTEND.
PAIRWISE_LINKAGE void redo_pairwise(const na_pass *pass, na_frame frame, int z, int y, int x,
                                    int first_dim) {
  const bool fused = pass->kind == NA_ATTEND;
  const int dims = pass->dim[fused] - first_dim;
  const na_box query = {{z, y, x}, {z + 1, y + 1, x + 1}};
  const int one[3] = {1, 1, 1};
  pairwise_sums sums = {{0}, -INFINITY, 0};
  bool all_nan = false;  // then nothing can change, which keeps a diverged model quick
  for (int index = 0; index < na_sweep_count(pass, false) && !all_nan; index++) {
    const na_sweep sweep = na_sweep_at(pass, false, frame.head, index);
    const na_view *values = &pass->halo[na_halo_index(false, sweep.dense) + fused];
    const na_box keys = na_halo_of(pass, false, sweep.dense, &frame, &query);
    na_box key = na_first_chunk(&keys, one);
    do {
      const real weight =
          fused ? pairwise_softmax(&sums,
                                   pairwise_logit(pass, &frame, &sweep, query.first, key.first))
                : pairwise_weight(pass, &frame, sweep.dense, query.first, &keys, key.first);
      const char *row = na_address(values, &frame, sweep.head, key.first);
      all_nan = true;
      NA_UNROLL
      for (int i = 0; i < PAIRWISE_DIMS; i++) {
        if (i < dims) {
          sums.values[i] += weight * load_element(pass->dtype, row + (first_dim + i) * values->dim);
          all_nan &= sums.values[i] != sums.values[i];
        }
      }
    } while (!all_nan && na_next_chunk(&keys, one, &key));
  }
  const na_view *out = &pass->out[fused];
  char *row = na_address(out, &frame, frame.head, query.first);
  NA_UNROLL
  for (int i = 0; i < PAIRWISE_DIMS; i++) {
    const real value = !fused ? sums.values[i] : sums.total == 0 ? 0 : sums.values[i] / sums.total;
    if (i < dims) store_element(pass->dtype, row + (first_dim + i) * out->dim, value);
  }
}
