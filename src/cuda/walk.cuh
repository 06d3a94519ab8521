// The loop that all kernels share: visits, rounds and pieces.
#pragma once

#include "cuda/fused.cuh"
#include "cuda/split.cuh"

template <typename K>
NA_DEVICE void fetch(const Place &at) {
  if (K::WIDE) return;  // each piece fetches for itself
  fetch_halo<K>(at, 0);
  if (~at.flags & (STARTS_STEP | HAS_OWNERS)) return;
  if constexpr (K::OWNER_OPERANDS > 0) fetch_owners<K>(at, 0);
  if (K::KIND == NA_MIX && at.plan.run_owners) move_runs<false>(at, owner_buffer(at));
}

// False if the tile's output must be redone.
template <typename K>
NA_DEVICE bool compute(Place at, State<K> &state) {
  if (at.flags & STARTS_STEP) begin_tile(state, at);
  find_masks<K>(at);
  if constexpr (K::KIND <= NA_MIX) find_first_slots(at, state.slots.first);
  const Patch patch = patch_of(at);
  for (;;) {
    int first = 0;
    NA_ROLLED
    for (; K::WHOLE_PIECES && first + 16 < patch.tokens; first += 32)
      visit_piece(state, at, patch, find_piece<4>(at, patch, first));
    NA_ROLLED
    for (; first < patch.tokens; first += 16) {
      visit_piece(state, at, patch, find_piece<2>(at, patch, first));
      if (K::WHOLE_PIECES) break;
    }
    if (at.flags & ENDS_ROUND && !end_round(state, at)) return false;
    if (K::KIND != NA_ATTEND_DQ || ~at.flags & (FIRST_ROUND | LAST_ROUND)) return true;
    at.flags &= ~FIRST_ROUND;
  }
}

// Each turn fetches the next visit if there is room, and computes the one that has arrived.
template <typename K>
NA_DEVICE void walk(const na_cuda_plan &plan) {
  const Warp warp = find_warp(plan);
  const int queue = warp.own + na_exchange_bytes(K::KIND, ELEMENT);
  State<K> state = {};
  if (sums_bias<K>(plan)) clear_bias_sums(plan);
  int64_t index = -1;
  const int last_queued = queue + (K::QUEUE - 1) * NA_VISIT_BYTES;
  int visit = last_queued, ring_first = 0;
  bool arrived = false;
  NA_ROLLED
  for (;;) {
    if (visit == last_queued) queue_visits<K>(plan, visit = queue, index);
    wait_copies();
    sync_block();
    const int next_visit = visit + NA_VISIT_BYTES;
    const Place next = {plan, warp, next_visit,
                        wrap(plan, ring_first + VISIT(next_visit, distance)),
                        VISIT(next_visit, flags)};
    const bool fetches = next.flags & EXISTS && (!arrived || next.flags & FITS);
    if (fetches) fetch<K>(next);
    const Place now = {plan, warp, visit, ring_first, VISIT(visit, flags)};
    if (arrived && now.flags & HAS_OWNERS && !compute<K>(now, state)) redo_tile(plan, index);
    if (!(next.flags & EXISTS)) break;
    arrived = fetches;
    if (!fetches) continue;
    if (next.flags & MOVES_TABLE) move_table<K>(plan, visit, next_visit);
    index++;
    visit = next_visit;
    ring_first = next.ring_first;
  }
  if (sums_bias<K>(plan)) move_table<K>(plan, visit, visit + NA_VISIT_BYTES);
}
