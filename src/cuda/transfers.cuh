// Operand rows from global to shared memory, and sums from registers to global memory.
#pragma once

#include "cuda/tile.cuh"

#define PAIRWISE_DIMS 8
#define PAIRWISE_LINKAGE NA_DEVICE_OUTLINE
#include "tiled/pairwise.h"

// A lane copies the same 16-byte word of every row that it is given.
struct WordCopy {
  int64_t source;  // offset in the row
  int target;
  int bytes;  // that the row has from there on; the rest of the word is zeros
};

NA_DEVICE WordCopy word_copy(const na_view &view, int dim, int first_element, int target) {
  return {first_element * view.dim, target, (dim - first_element) * ELEMENT};
}

// Copies the word from `count` rows.
NA_DEVICE void copy_words(const na_cuda_plan &plan, const na_view &view, const WordCopy &word,
                          const char *row, int64_t row_step, int target, int target_step, int count,
                          bool in_ring) {
  const char *source = row + word.source;
  NA_ROLLED
  for (int i = 0; i < count; i++, source += row_step, target += target_step) {
    const int to = (in_ring ? wrap(plan, target) : target) + word.target;
    if (word.bytes > 0 && plan.load_bytes == 16) {
      copy_async<16>(to, source);
      continue;
    }
    const int bytes = na_clamp(word.bytes, 0, 16);
    if (plan.load_bytes == 4) {
      NA_ROLLED
      for (int at = 0; at < 16; at += 4) {
        if (at < bytes) {
          copy_async<4>(to + at, source + at);
        } else {
          store_shared(to + at, 0);
        }
      }
      continue;
    }
    Run<element, 16 / ELEMENT> elements = {};
    EACH (e, 16 / ELEMENT) {
      if (e * ELEMENT < bytes) elements.values[e] = load_global<element>(source + e * view.dim);
    }
    store_shared(to, elements);
  }
}

// How a warp's lanes share rows of OPERANDS operands.
template <typename K, int OPERANDS>
struct RowLanes {
  static constexpr int OPERAND_WORDS = K::OPERAND_BYTES / 16, WORDS = OPERANDS * OPERAND_WORDS;
  static constexpr int LANES = WORDS < 32 ? WORDS : 32, ROWS = 32 / LANES, TURNS = WORDS / LANES;
};

// Reorders each eight rows of WORDS words, so that eight consecutive lanes write to all banks.
template <int WORDS>
NA_DEVICE int spread_row(int row) {
  return WORDS >= 8 ? row : (row & ~7) + (row & 7) * WORDS % 8 + (row & 7) * WORDS / 8;
}

// Starts fetching `box`, whose first token goes to `ring_first`. Operands that enter dots start at
// `dot_element`, and the others at the strip's slice.
template <typename K>
NA_DEVICE void fetch_halo(const na_cuda_plan &plan, const Strip &strip, int sweep_index,
                          const na_box &box, int ring_first, int dot_element) {
  typedef RowLanes<K, K::HALO_OPERANDS> Lanes;
  const na_pass &pass = plan.pass;
  if (K::KIND == NA_MIX && !pass.out[0].data) return;
  const na_sweep sweep = na_sweep_at(&pass, K::KEYS_OWN, strip.frame.head, sweep_index);
  const int *pitch = plan.shared.pitch[sweep.dense];
  const int length = na_extent(&box, 2), height = na_extent(&box, 1);
  // Warps take whole lines when there are enough, and else share each line.
  const bool by_lines = 2 * na_extent(&box, 0) * height > plan.warps;
  const int sharers = by_lines ? 1 : plan.warps, share = by_lines ? 0 : warp_index();
  NA_ROLLED
  for (int turn = 0; turn < Lanes::TURNS; turn++) {
    const int index = turn * 32 + lane_index() % Lanes::LANES,
              operand = index / Lanes::OPERAND_WORDS;
    const na_view &view = pass.halo[na_halo_index(K::KEYS_OWN, sweep.dense) + operand];
    const int first_element = operand < K::OWNER_OPERANDS ? dot_element : strip.first_element;
    const WordCopy word =
        word_copy(view, pass.dim[operand],
                  first_element + index % Lanes::OPERAND_WORDS * (16 / ELEMENT), 16 * index);
    const int x = share * Lanes::ROWS + lane_index() / Lanes::LANES, x_step = sharers * Lanes::ROWS;
    const int count = by_lines ? (length - x + Lanes::ROWS - 1) / Lanes::ROWS
                               : (length - x + x_step - 1) / x_step;
    const char *origin = na_origin(&view, &strip.frame, sweep.head);
    int z = 0, y = by_lines ? warp_index() : 0;
    NA_ROLLED
    for (;; y += by_lines ? plan.warps : 1) {
      NA_ROLLED
      for (; y >= height; y -= height) z++;
      if (z >= na_extent(&box, 0)) break;
      const int line = ring_first + z * pitch[0] + y * pitch[1];
      int position[3] = {box.first[0] + z, box.first[1] + y, box.first[2] + x};
      copy_words(plan, view, word, origin + na_offset(&view, position), x_step * view.axis[2],
                 line + x * K::RING_ROW, x_step * K::RING_ROW, count, true);

      // A query's lse and delta ride in the padding of its row.
      NA_ROLLED
      for (int token = 32 * share + lane_index();
           K::KIND == NA_ATTEND_DKV && !turn && token < length; token += 32 * sharers) {
        position[2] = box.first[2] + token;
        const int to = wrap(plan, line + token * K::RING_ROW) + 2 * K::OPERAND_BYTES;
        copy_async<REAL>(
            to, na_origin(&pass.lse, &strip.frame, sweep.head) + na_offset(&pass.lse, position));
        copy_async<REAL>(to + REAL, na_origin(&pass.delta, &strip.frame, sweep.head) +
                                        na_offset(&pass.delta, position));
      }
    }
  }
}

// Starts fetching the tile's operands, from `first_element`.
template <typename K>
NA_DEVICE void fetch_owners(const na_cuda_plan &plan, const Strip &strip, const Tile &tile,
                            int first_element) {
  typedef RowLanes<K, 1> Lanes;
  const int index = lane_index() % Lanes::LANES;
  NA_ROLLED
  for (int operand = 0; operand < K::OWNER_OPERANDS; operand++) {
    const na_view &view = plan.pass.owner[operand];
    const WordCopy word =
        word_copy(view, plan.pass.dim[operand], first_element + index * (16 / ELEMENT),
                  operand * K::OPERAND_BYTES + 16 * index);
    const char *row = owner_row(view, strip, tile);
    NA_ROLLED
    for (int first = 0; first < NA_TILE_OWNERS; first += Lanes::ROWS) {
      const int owner = spread_row<Lanes::LANES>(first + lane_index() / Lanes::LANES);
      copy_words(plan, view, word, shuffle_address(row, owner), 0,
                 tile.buffer + owner * K::OWNER_ROW, 0, 1, false);
    }
  }
}

// Replaces what a wide kernel's one warp has staged by other elements of the same rows.
template <typename K>
NA_DEVICE void refetch(const na_cuda_plan &plan, const Strip &strip, const Visit &visit,
                       const Tile &tile, int first_element, bool with_owners) {
  sync_warp();
  fetch_halo<K>(plan, strip, visit.sweep, visit.chunk, visit.ring_first, first_element);
  if (with_owners) fetch_owners<K>(plan, strip, tile, first_element);
  wait_copies();
  sync_warp();
}

// out[operand] = sums times each owner's factor.
template <typename K>
NA_DEVICE void store_sums(const na_cuda_plan &plan, const Strip &strip, const Tile &tile,
                          int operand, const real (&sums)[K::WIDTH / 8][4],
                          const real (&factors)[2]) {
  const na_pass &pass = plan.pass;
  const na_view &view = pass.out[operand];
  const int dims = pass.dim[operand] - strip.first_element, quad_lane = lane_index() & 3;
  if ((K::KIND == NA_MIX || K::KIND == NA_ATTEND) && pass.forward) {
    real zero = 0;
    EACH (c, K::WIDTH / 8)
      EACH (i, 4) zero = real_fma(sums[c][i], 0, zero);
    if (warp_any(zero != 0)) {
      NA_ROLLED
      for (int d = lane_index() / 16 * PAIRWISE_DIMS; tile.is_owner && d < na_min(dims, K::WIDTH);
           d += 2 * PAIRWISE_DIMS) {
        redo_pairwise(&pass, strip.frame, tile.position[0], tile.position[1], tile.position[2],
                      strip.first_element + d);
      }
      return;
    }
  }
  char *own_row = owner_row(view, strip, tile) + strip.first_element * view.dim;
  EACH (half, 2) {
    char *row = shuffle_address(own_row, row_lane(half));
    const int end = shuffle(tile.is_owner ? dims : 0, row_lane(half));
    real values[K::WIDTH / 8][2];
    EACH (c, K::WIDTH / 8)
      EACH (j, 2) values[c][j] = sums[c][2 * half + j] * factors[half];
    if (!plan.packed_stores) {
      EACH (c, K::WIDTH / 8)
        EACH (j, 2) {
          if (column_lane(c, j) < end)
            store_element(K::KEYS_OWN ? pass.out_dtype : NA_DTYPE,
                          row + column_lane(c, j) * view.dim, values[c][j]);
        }
    } else if constexpr (ELEMENT == 2) {
      // Neighbouring lanes trade a pair each, so that a row's four lanes fill a 32-byte sector.
      const bool odd = quad_lane & 1;
      EACH (k, K::WIDTH / 16) {
        const uint32_t left = pack(values[2 * k][0], values[2 * k][1]),
                       right = pack(values[2 * k + 1][0], values[2 * k + 1][1]);
        const uint32_t traded = shuffle_xor(odd ? left : right, 1);
        const int first = 16 * k + 8 * odd + 2 * (quad_lane & 2);
        if (first < end)
          store_global(row + first * ELEMENT,
                       Run<uint32_t, 2>{{odd ? traded : left, odd ? right : traded}});
      }
    } else {
      EACH (c, K::WIDTH / 8) {
        if (column_lane(c, 0) < end)
          store_global(row + column_lane(c, 0) * ELEMENT,
                       Run<real, 2>{{values[c][0], values[c][1]}});
      }
    }
  }
}

// Writes one real for each owner, from the thread rows' `values`.
NA_DEVICE void store_scalars(const na_view &view, const Strip &strip, const Tile &tile,
                             const real (&values)[2]) {
  const int owner = lane_index() & 15;
  const real value = shuffle(lane_index() & 1 ? values[1] : values[0], owner % 8 * 4 + owner / 8);
  if (lane_index() < 16 && tile.is_owner && strip.first_element == 0)
    store_global(owner_row(view, strip, tile), value);
}

NA_DEVICE void load_scalars(const na_view &view, const Strip &strip, const Tile &tile,
                            real (&values)[2]) {
  const real value = load_global<real>(owner_row(view, strip, tile));
  EACH (half, 2) values[half] = shuffle(value, row_lane(half));
}
