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
NA_DEVICE void move_runs(const na_cuda_plan &plan, const Strip &strip, const Tile &tile,
                         int buffer) {
  char *own_row = owner_row(plan.pass.weights, strip, tile);
  const int lanes = 2 * plan.run_owners, lane = lane_index() & (lanes - 1),
            leader = (lane_index() - lane) / 2;
  const int staged = shuffle(staged_row(plan, own_row, buffer), leader);
  char *run = shuffle_address(own_row, leader);
  const int owners = shuffle(tile.position[2], leader + plan.run_owners - 1) -
                     shuffle(tile.position[2], leader) + 1;
  const int bytes = shuffle((int)tile.is_owner, leader) * owners * slot_row_bytes(plan.pass);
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
};

NA_DEVICE SlotRows slot_rows_of(const na_cuda_plan &plan, const Strip &strip, const Tile &tile,
                                int buffer) {
  const char *row = owner_row(plan.pass.weights, strip, tile);
  const unsigned long long own = plan.run_owners ? staged_row(plan, row, buffer) : (uintptr_t)row;
  return {{shuffle(own, row_lane(0)), shuffle(own, row_lane(1))}};
}

// Stores the pairs of a piece that are inside the windows to their slots, or loads them.
template <bool STORE, int N>
NA_DEVICE void move_slots(const na_cuda_plan &plan, const SlotRows &slots, const Patch &patch,
                          const Piece<N> &piece, real (&pairs)[N][4]) {
  uint32_t own_column = 0, columns[N][2];
  NA_EACH_AXIS (a) own_column += (uint32_t)piece.position[a] * na_slot_pitch(&plan.pass, a);
  EACH (n, N)
    EACH (j, 2) columns[n][j] = shuffle(own_column, column_lane(n, j));
  if (!STORE) clear(pairs);
  if (plan.run_owners) {
    EACH (n, N)
      EACH (i, 4) {
        const int at = (int)((uint32_t)slots.rows[i / 2] +
                             (columns[n][i % 2] + patch.slot_rows[i / 2]) * ELEMENT);
        if (STORE && is_inside(piece, n, i)) store_shared(at, narrow(pairs[n][i]));
        if (!STORE) pairs[n][i] = widen(is_inside(piece, n, i) ? load_shared<element>(at) : 0);
      }
    return;
  }
  EACH (n, N)
    EACH (i, 4) {
      char *at = (char *)(slots.rows[i / 2] + (columns[n][i % 2] + patch.slot_rows[i / 2]) *
                                                  (uint64_t)plan.pass.weights.dim);
      if (STORE && is_inside(piece, n, i)) store_global(at, narrow(pairs[n][i]));
      if (!STORE) pairs[n][i] = widen(is_inside(piece, n, i) ? load_global<element>(at) : 0);
    }
}

// Fills the rows of the queries that have empty slots, before the others are stored.
NA_DEVICE void fill_empty_slots(const na_cuda_plan &plan, const Strip &strip, const Tile &tile,
                                const SlotRows &slots) {
  const na_pass &pass = plan.pass;
  int filled = 1;
  NA_EACH_AXIS (a) {
    const na_range keys = na_reach(&pass, false, false, &strip.frame, a, tile.position[a]);
    filled *= keys.end - keys.first;
  }
  const element filler = narrow(pass.forward ? -INFINITY : 0);
  EACH (half, 2) {
    const int end = shuffle(tile.is_owner && filled < pass.slots ? pass.slots : 0, row_lane(half));
    NA_ROLLED
    for (int slot = lane_index() & 3; slot < end; slot += 4) {
      if (plan.run_owners) {
        store_shared((int)slots.rows[half] + slot * ELEMENT, filler);
      } else {
        store_global((char *)slots.rows[half] + slot * pass.weights.dim, filler);
      }
    }
  }
  sync_warp();
}

// The weights that a piece's queries give to the tile's keys, straight from their rows.
template <int N>
NA_DEVICE void gather_key_slots(const na_cuda_plan &plan, const Strip &strip, const Visit &visit,
                                const Patch &patch, const Piece<N> &piece, real (&weights)[N][4]) {
  const na_pass &pass = plan.pass;
  int query[3];
  uint32_t own_start = 0;
  NA_EACH_AXIS (a) {
    query[a] = patch.first[a] + piece.position[a];
    const int start =
        na_window_start(&pass.window[a], na_owner_count(&pass, &strip.frame, a), query[a]);
    if (!patch.dense) own_start += (uint32_t)start * na_slot_pitch(&pass, a);
  }
  const int head = na_sweep_at(&pass, true, strip.frame.head, visit.sweep).query_head;
  const char *own_row =
      na_origin(&pass.weights, &strip.frame, head) + na_offset(&pass.weights, query);
  EACH (n, N)
    EACH (j, 2) {
      const uintptr_t row = (uintptr_t)shuffle_address(own_row, column_lane(n, j));
      const uint32_t start = shuffle(own_start, column_lane(n, j));
      EACH (half, 2) {
        const char *at =
            (const char *)(row + (patch.slot_rows[half] - start) * (uint64_t)pass.weights.dim);
        weights[n][2 * half + j] =
            widen(is_inside(piece, n, 2 * half + j) ? load_global<element>(at) : 0);
      }
    }
}
