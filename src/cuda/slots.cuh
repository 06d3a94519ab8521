// A tile's rows of slots, for the split operators. Short contiguous rows go through shared memory,
// in runs that keep their alignment modulo 16 and so move in whole words. Others stay in place.
#pragma once

#include "cuda/tile.cuh"

NA_DEVICE int slot_row_bytes(const na_pass &pass) {
  return (pass.slots + pass.additional) * ELEMENT;
}

// Where this lane's owner has its row in `buffer`.
NA_DEVICE int staged_row(const na_cuda_plan &plan, const char *row, int buffer) {
  const int owner = lane_index() & 15, leader = owner & -plan.run_owners;
  const int phase = shuffle((int)((uintptr_t)row & 15), leader);
  return buffer + (leader >> plan.run_shift) * plan.run_pitch + phase +
         (owner - leader) * slot_row_bytes(plan.pass);
}

// Starts fetching the tile's runs into `buffer`, or stores them from it.
template <bool STORE>
NA_DEVICE void move_runs(const Place &place, int buffer) {
  const na_cuda_plan &plan = place.plan;
  const Owner owner = lane_owner(place);
  char *own_row = owner_row(place, WEIGHTS, plan.pass.weights, owner);
  const int lanes = 2 * plan.run_owners, lane = lane_index() & (lanes - 1),
            leader = (lane_index() - lane) / 2;
  const int staged = shuffle(staged_row(plan, own_row, buffer), leader);
  char *run = shuffle_address(own_row, leader);
  const int owners = shuffle(owner.position[2], leader + plan.run_owners - 1) -
                     shuffle(owner.position[2], leader) + 1;
  const int bytes = shuffle((int)owner.exists, leader) * owners * slot_row_bytes(plan.pass);
  if (!bytes) return;

  // Bytes [first, end) of the run go in words, and the rest one element at a time.
  const int phase = staged & 15, end_phase = (phase + bytes) & 15;
  int first = -phase, end = bytes + (-end_phase & 15);
  if (STORE || (uintptr_t)run + first < (uintptr_t)plan.weights_first) first = -phase & 15;
  if (STORE || (uintptr_t)run + end > (uintptr_t)plan.weights_end)
    end = na_max(bytes - end_phase, first);
  // Neighbouring lanes take the two halves of a sector.
  const int skew = (int)(((uintptr_t)run + first) & 16);
  NA_ROLLED
  for (int at = first - skew + 16 * lane; at < end; at += 16 * lanes) {
    if (at < first) continue;
    if (STORE) {
      store_global(run + at, load_shared<Bytes<16>>(staged + at));
    } else {
      copy_async<16>(staged + at, run + at);
    }
  }
  const int head = na_clamp(first, 0, bytes), loose = head + na_max(bytes - na_max(end, 0), 0);
  NA_ROLLED
  for (int i = ELEMENT * lane; i < loose; i += ELEMENT * lanes) {
    const int at = i < head ? i : bytes - (loose - i);
    if (STORE) {
      store_global(run + at, load_shared<element>(staged + at));
    } else {
      store_shared(staged + at, load_global<element>(run + at));
    }
  }
}

// The rows of this thread's two owners: offsets in shared memory if staged, else addresses.
struct SlotRows {
  uintptr_t rows[2];
  uint32_t first[2];  // see find_first_slots
};

NA_DEVICE SlotRows slot_rows_of(const Place &at, int buffer) {
  const na_cuda_plan &plan = at.plan;
  const char *row = owner_row(at, WEIGHTS, plan.pass.weights, lane_owner(at));
  const unsigned long long own = plan.run_owners ? staged_row(plan, row, buffer) : (uintptr_t)row;
  return {{shuffle(own, row_lane(0)), shuffle(own, row_lane(1))}, {}};
}

// Slots of this thread's two owners for the patch's first token. They wrap around outside a window.
NA_DEVICE void find_first_slots(const Place &at, uint32_t (&slots)[2]) {
  const na_pass &pass = at.plan.pass;
  const Owner owner = lane_owner(at);
  uint32_t slot = is_dense(at) ? pass.slots : 0;
  NA_EACH_AXIS (a) {
    const int position = VISIT_ITEM(at.visit, tile_first, a) + owner.position[a];
    const int start =
        is_dense(at) ? 0 : na_window_start(&pass.window[a], token_count(at, a), position);
    slot += (uint32_t)(VISIT_ITEM(at.visit, patch_first, a) - start) * na_slot_pitch(&pass, a);
  }
  EACH (half, 2) slots[half] = shuffle(slot, row_lane(half));
}

// Stores the pairs of a piece that are inside the windows to their slots, or loads them.
template <bool STORE, int N>
NA_DEVICE void move_slots(const Place &at, const SlotRows &slots, const Piece<N> &piece,
                          real (&pairs)[N][4]) {
  const na_cuda_plan &plan = at.plan;
  uint32_t own_column = 0;
  NA_EACH_AXIS (a) own_column += (uint32_t)piece.position[a] * na_slot_pitch(&plan.pass, a);
  if (plan.run_owners) {
    for_each_pair(at, piece, own_column * ELEMENT, [&](int n, int i, bool inside, uint32_t column) {
      const int slot = (int)((uint32_t)slots.rows[i / 2] + slots.first[i / 2] * ELEMENT + column);
      if (STORE && inside) store_shared(slot, narrow(pairs[n][i]));
      if (!STORE) pairs[n][i] = inside ? widen(load_shared<element>(slot)) : 0;
    });
    return;
  }
  for_each_pair(at, piece, own_column, [&](int n, int i, bool inside, uint32_t column) {
    char *slot = (char *)(slots.rows[i / 2] +
                          (slots.first[i / 2] + column) * (uint64_t)plan.pass.weights.dim);
    if (STORE && inside) store_global(slot, narrow(pairs[n][i]));
    if (!STORE) pairs[n][i] = inside ? widen(load_global<element>(slot)) : 0;
  });
}

// Fills the rows of the queries that have empty slots, before the others are stored.
NA_DEVICE void fill_empty_slots(const Place &at, const SlotRows &slots) {
  const na_pass &pass = at.plan.pass;
  const Owner owner = lane_owner(at);
  int filled = 1;
  NA_EACH_AXIS (a) {
    const int query = VISIT_ITEM(at.visit, tile_first, a) + owner.position[a];
    const na_range keys = na_keys_of(&pass.window[a], token_count(at, a), query);
    filled *= keys.end - keys.first;
  }
  const element filler = narrow(pass.forward ? -INFINITY : 0);
  EACH (half, 2) {
    const int end = shuffle(owner.exists && filled < pass.slots ? pass.slots : 0, row_lane(half));
    NA_ROLLED
    for (int slot = lane_index() & 3; slot < end; slot += 4) {
      if (at.plan.run_owners) {
        store_shared((int)slots.rows[half] + slot * ELEMENT, filler);
      } else {
        store_global((char *)slots.rows[half] + slot * pass.weights.dim, filler);
      }
    }
  }
  sync_warp();
}

// The weights that a piece's queries give to the tile's keys, straight from their rows. A weight's
// offset is a sum of one term for the query, and one for the key.
template <int N>
NA_DEVICE void gather_key_slots(const Place &at, const uint64_t (&keys)[2], const Piece<N> &piece,
                                real (&weights)[N][4]) {
  const na_pass &pass = at.plan.pass;
  unsigned long long own_row =
      (uintptr_t)VISIT_ITEM(at.visit, rows, WEIGHTS) + na_offset(&pass.weights, piece.position);
  NA_EACH_AXIS (a) {
    const int query = VISIT_ITEM(at.visit, patch_first, a) + piece.position[a];
    const int start =
        is_dense(at) ? 0 : na_window_start(&pass.window[a], token_count(at, a), query);
    own_row -= (uint64_t)start * na_slot_pitch(&pass, a) * pass.weights.dim;
  }
  for_each_pair(at, piece, own_row, [&](int n, int i, bool inside, unsigned long long row) {
    weights[n][i] = inside ? widen(load_global<element>((const char *)(row + keys[i / 2]))) : 0;
  });
}

NA_DEVICE void find_key_terms(const Place &at, uint64_t (&keys)[2]) {
  const na_pass &pass = at.plan.pass;
  const Owner owner = lane_owner(at);
  unsigned long long slot = is_dense(at) ? pass.slots : 0;
  NA_EACH_AXIS (a)
    slot += (uint64_t)(VISIT_ITEM(at.visit, tile_first, a) + owner.position[a]) *
            na_slot_pitch(&pass, a);
  EACH (half, 2) keys[half] = shuffle(slot * pass.weights.dim, row_lane(half));
}
