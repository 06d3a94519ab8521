// The loop that all kernels share: strips, steps, visits and pieces.
#pragma once

#include "cuda/fused.cuh"
#include "cuda/split.cuh"

// Takes the lowest digit off a mixed-radix number.
NA_DEVICE int take_digit(uint64_t &number, uint32_t radix) {
  if (radix == 1) return 0;
  const uint64_t rest = number >> 32 ? number / radix : (uint32_t)number / radix;
  const int digit = (int)(number - rest * radix);
  number = rest;
  return digit;
}

// Neighbours in `index` share cache lines. Returns the strip's first step.
NA_DEVICE int locate_strip(const na_cuda_plan &plan, uint64_t index, Strip &strip) {
  strip.first_element = take_digit(index, plan.slices) * plan.width;
  NA_UNROLL
  for (int a = 2; a >= 0; a--) strip.frame.residue[a] = take_digit(index, plan.pass.residues[a]);
  int steps = INT32_MAX;
  NA_UNROLL
  for (int a = 2; a >= 0; a--) {
    // A short residue may end before this strip.
    const int count = na_owner_count(&plan.pass, &strip.frame, a);
    strip.first[a] =
        take_digit(index, a == plan.major ? 1 : plan.tiling.blocks[a]) * plan.tiling.block[a];
    if (strip.first[a] >= count) steps = 0;
    if (a == plan.major)
      steps = na_min(steps, plan.tiling.blocks[a] -
                                ((plan.tiling.blocks[a] - 1) * plan.tiling.block[a] >= count));
  }
  const int first_step = take_digit(index, plan.segments) * plan.steps;
  strip.end_step = na_min(first_step + plan.steps, steps);
  strip.frame.batch = (int)index;
  return first_step;
}

// The visit that is to be fetched next.
struct Cursor {
  Visit visit;
  na_box halo;
  int kept_planes;  // of its chunk, that the visit before leaves in the ring
  bool fits;        // in the ring beside the visit before
};

template <typename K>
NA_DEVICE bool is_dense(const na_cuda_plan &plan, const Visit &visit) {
  return na_sweep_at(&plan.pass, K::KEYS_OWN, 0, visit.sweep).dense;
}

template <typename K>
NA_DEVICE void find_ends(const na_cuda_plan &plan, Cursor &cursor) {
  Visit &visit = cursor.visit;
  visit.ends_round = visit.sweep + 1 == na_sweep_count(&plan.pass, K::KEYS_OWN) &&
                     na_is_last_chunk(&cursor.halo, &visit.chunk);
  // A halo of one chunk serves both rounds in one visit.
  visit.end_round =
      K::KIND == NA_ATTEND_DQ && visit.starts_step && visit.ends_round ? 2 : visit.round + 1;
}

template <typename K>
NA_DEVICE void start_sweep(const na_cuda_plan &plan, const Strip &strip, Cursor &cursor) {
  const bool dense = is_dense<K>(plan, cursor.visit);
  const na_box block = block_at(plan, strip, cursor.visit.step);
  cursor.halo = na_halo_of(&plan.pass, K::KEYS_OWN, dense, &strip.frame, &block);
  cursor.visit.chunk = na_first_chunk(&cursor.halo, plan.tiling.chunk[dense]);
}

template <typename K>
NA_DEVICE int ring_bytes_of(const na_cuda_plan &plan, const Visit &visit) {
  int last[3];
  NA_EACH_AXIS (a) last[a] = na_extent(&visit.chunk, a) - 1;
  return dot(last, plan.shared.pitch[is_dense<K>(plan, visit)]) + K::RING_ROW;
}

// Puts the cursor's chunk after `now` in the ring, or on top of it where they share planes.
template <typename K>
NA_DEVICE void place_in_ring(const na_cuda_plan &plan, const Visit &now, Cursor &cursor) {
  Visit &next = cursor.visit;
  bool overlaps = !K::WIDE && next.sweep == now.sweep && !is_dense<K>(plan, next);
  int dropped = 0, kept = 0;
  NA_EACH_AXIS (a) {
    if (a == plan.major) {
      dropped = next.chunk.first[a] - now.chunk.first[a];
      kept = na_min(now.chunk.end[a], next.chunk.end[a]) - next.chunk.first[a];
    } else {
      overlaps &=
          next.chunk.first[a] == now.chunk.first[a] && next.chunk.end[a] == now.chunk.end[a];
    }
  }
  overlaps &= dropped >= 0 && kept > 0;
  const int distance =
      overlaps ? dropped * plan.shared.pitch[0][plan.major] : ring_bytes_of<K>(plan, now);
  next.ring_first = wrap(plan, now.ring_first + distance);
  cursor.kept_planes = overlaps ? kept : 0;
  cursor.fits = !K::WIDE && distance + ring_bytes_of<K>(plan, next) <= plan.shared.ring_bytes &&
                (!next.starts_step || plan.shared.owner_buffers == 2);
}

// False at the end of the strip.
template <typename K>
NA_DEVICE bool advance(const na_cuda_plan &plan, const Strip &strip, const Visit &now,
                       Cursor &cursor) {
  Visit &next = cursor.visit;
  next.starts_step = now.ends_round && (K::KIND != NA_ATTEND_DQ || now.end_round == 2);
  if (next.starts_step && ++next.step == strip.end_step) return false;
  if (now.ends_round) {
    next.round = !next.starts_step;
    next.sweep = -1;
  }
  if (now.ends_round ||
      !na_next_chunk(&cursor.halo, plan.tiling.chunk[is_dense<K>(plan, now)], &next.chunk)) {
    next.sweep++;
    start_sweep<K>(plan, strip, cursor);
  }
  find_ends<K>(plan, cursor);
  place_in_ring<K>(plan, now, cursor);
  return true;
}

template <typename K>
NA_DEVICE void fetch(const na_cuda_plan &plan, const Strip &strip, const Cursor &cursor) {
  if (K::WIDE) return;  // each piece fetches for itself
  const Visit &visit = cursor.visit;
  na_box fresh = visit.chunk;
  NA_EACH_AXIS (a) fresh.first[a] += a == plan.major ? cursor.kept_planes : 0;
  if (!na_is_empty(&fresh)) {
    const int first =
        wrap(plan, visit.ring_first + cursor.kept_planes * plan.shared.pitch[0][plan.major]);
    fetch_halo<K>(plan, strip, visit.sweep, fresh, first, 0);
  }
  if (K::KIND == NA_MIX_KEYS || !visit.starts_step) return;
  const Tile tile = tile_at(plan, strip, visit.step);
  if (!warp_any(tile.is_owner)) return;
  if constexpr (K::OWNER_OPERANDS > 0) {
    fetch_owners<K>(plan, strip, tile, 0);
  } else if (plan.run_owners) {
    move_runs<false>(plan, strip, tile, tile.buffer);
  }
}

template <typename K>
NA_DEVICE void compute(const na_cuda_plan &plan, const Strip &strip, const Visit &visit,
                       const Table &table, Patch &patch, State<K> &state) {
  const Tile tile = tile_at(plan, strip, visit.step);
  if (!warp_any(tile.is_owner)) return;
  Place at = {plan, strip, visit, tile, patch, K::KIND == NA_ATTEND_DQ ? visit.round : 0};
  if (visit.starts_step) begin_tile(state, at);
  const int tokens = find_patch<K>(plan, strip, visit, tile, table.first, patch) ? patch.tokens : 0;
  do {
    int first = 0;
    NA_ROLLED
    for (; first + 16 < tokens; first += 32)
      visit_piece(state, at, find_piece<4>(plan, patch, first));
    if (first < tokens) visit_piece(state, at, find_piece<2>(plan, patch, first));
    patch.masks_kept = true;
    if (visit.ends_round) end_round(state, at);
  } while (K::KIND == NA_ATTEND_DQ && ++at.round < visit.end_round);
}

template <typename K>
NA_DEVICE void walk(const na_cuda_plan &plan) {
  Strip strip;
  uint64_t index = block_index();
  strip.frame.head = take_digit(index, plan.pass.heads);
  Table table = {{}, -1};
  Patch patch = {};
  State<K> state = {};
  if (sums_bias<K>(plan)) clear_bias_sums(plan);
  NA_ROLLED
  for (; index < (uint64_t)plan.strips; index += plan.parts) {
    Cursor cursor = {};
    cursor.visit.step = locate_strip(plan, index, strip);
    cursor.visit.starts_step = true;
    if (cursor.visit.step >= strip.end_step) continue;
    start_sweep<K>(plan, strip, cursor);
    find_ends<K>(plan, cursor);

    // Each turn fetches the next visit if there is room, and computes the one that has arrived.
    Visit now = {};
    NA_ROLLED
    for (bool arrived = false, more = true;;) {
      sync_block();
      const bool fetches = more && (!arrived || cursor.fits);
      if (fetches) fetch<K>(plan, strip, cursor);
      if (arrived) compute<K>(plan, strip, now, table, patch, state);
      if (!more) break;
      arrived = fetches;
      if (!fetches) continue;
      now = cursor.visit;
      move_table<K>(plan, strip, now, table);
      more = advance<K>(plan, strip, now, cursor);
      wait_copies();
    }
  }
  if (!sums_bias<K>(plan)) return;
  sync_block();
  flush_bias_sums<K>(plan, table);
}
