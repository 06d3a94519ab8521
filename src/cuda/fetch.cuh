// Operand rows from global to shared memory. A lane copies the same 16-byte word of each row.
#pragma once

#include "cuda/owners.cuh"

// For rows that are strided, misaligned or short. Zeros follow the `bytes` that exist.
NA_DEVICE void copy_word_in_parts(const na_cuda_plan &plan, int target, const char *source,
                                  int64_t stride, int bytes) {
  if (bytes <= 0) {
    store_shared(target, Bytes<16>{});
  } else if (plan.load_bytes) {
    NA_ROLLED
    for (int at = 0; at < 16; at += 4) {
      if (at < bytes) {
        copy_async<4>(target + at, source + at);
      } else {
        store_shared(target + at, 0);
      }
    }
  } else {
    Run<element, 16 / ELEMENT> word = {};
    EACH (e, 16 / ELEMENT) {
      if (e * ELEMENT < bytes) word.values[e] = load_global<element>(source);
      source += stride;
    }
    store_shared(target, word);
  }
}

// Calls each_row(copy), where copy(target, source) starts one word's copy in the quickest way.
template <typename EachRow>
NA_DEVICE void with_word_copy(const na_cuda_plan &plan, const na_view &view, int bytes,
                              EachRow each_row) {
  if (plan.load_bytes == 16 && bytes > 0) {
    each_row([](int target, const char *source) { copy_async<16>(target, source); });
  } else {
    each_row([&](int target, const char *source) {
      copy_word_in_parts(plan, target, source, view.dim, bytes);
    });
  }
}

// Calls use(row in the ring, row in `view`) for every LANES-th token of the warp's share of the
// fetch, from `lane`. Warps take whole lines when there are enough, and else share each line.
template <typename K, int LANES, typename Use>
NA_DEVICE void for_each_fetched(const Place &at, const na_view &view, const char *first, int lane,
                                Use use) {
  const na_cuda_plan &plan = at.plan;
  const uint32_t extents = VISIT(at.visit, fetch_extents);
  const int depth = extent_of(extents, 0), height = extent_of(extents, 1),
            length = extent_of(extents, 2);
  const int *pitch = plan.shared.pitch[is_dense(at)];
  const bool by_lines = 2 * depth * height > plan.warps;
  const int row_bytes = K::KIND == NA_MIX_KEYS ? plan.shared.ring_row
                                               : na_row_bytes(K::HALO_OPERANDS, K::WIDTH, ELEMENT);
  const int step = by_lines ? LANES : LANES * plan.warps;
  const int ring_first = at.ring_first + VISIT(at.visit, fetch_offset);
  int position[3] = {0, by_lines ? at.warp.index : 0,
                     by_lines ? lane : at.warp.index * LANES + lane};
  NA_ROLLED
  for (; position[0] < depth; position[0]++, position[1] -= height) {
    NA_ROLLED
    for (; position[1] < height; position[1] += by_lines ? plan.warps : 1) {
      const char *source = first + na_offset(&view, position);
      int target = ring_first + dot(position, pitch);
      const int end = target + (length - position[2]) * row_bytes;
      NA_ROLLED
      for (; target < end; target += step * row_bytes, source += step * view.axis[2])
        use(shared_start() + wrap(plan, target), source);
    }
  }
}

// Operands that enter dots start at `dot_element`, and the others at the visit's slice.
template <typename K>
NA_DEVICE void fetch_halo(const Place &at, int dot_element) {
  constexpr int OPERAND_WORDS = K::OPERAND_BYTES / 16, WORDS = K::HALO_OPERANDS * OPERAND_WORDS;
  constexpr int LANES = WORDS < 32 ? WORDS : 32;
  const na_pass &pass = at.plan.pass;
  if (K::KIND == NA_MIX && !pass.out[0].data) return;
  NA_ROLLED
  for (int turn = 0; turn < WORDS / LANES; turn++) {
    const int word = 32 * turn + lane_index() % LANES, operand = word / OPERAND_WORDS;
    const na_view &view = pass.halo[na_halo_index(K::KEYS_OWN, is_dense(at)) + operand];
    const int first = (operand < K::OWNER_OPERANDS ? dot_element : at.first_element) +
                      word % OPERAND_WORDS * (16 / ELEMENT);
    const char *source = VISIT_ITEM(at.visit, rows, HALO + operand) + first * view.dim;
    with_word_copy(at.plan, view, (pass.dim[operand] - first) * ELEMENT, [&](auto copy) {
      for_each_fetched<K, 32 / LANES>(
          at, view, source, lane_index() / LANES,
          [&](int row, const char *from) { copy(row + 16 * word, from); });
    });
  }
  if constexpr (K::KIND == NA_ATTEND_DKV) {
    // A query's lse and delta ride in the padding of its row.
    const int which = lane_index() / 16;
    for_each_fetched<K, 16>(at, which ? pass.delta : pass.lse,
                            VISIT_ITEM(at.visit, rows, LSE + which), lane_index() % 16,
                            [&](int row, const char *from) {
                              copy_async<REAL>(row + 2 * K::OPERAND_BYTES + which * REAL, from);
                            });
  }
}

// Reorders each eight rows of WORDS words, so that eight consecutive lanes write to all banks.
template <int WORDS>
NA_DEVICE int spread_row(int row) {
  return WORDS >= 8 ? row : (row & ~7) + (row & 7) * WORDS % 8 + (row & 7) * WORDS / 8;
}

template <typename K>
NA_DEVICE void fetch_owners(const Place &at, int dot_element) {
  constexpr int WORDS = K::OPERAND_BYTES / 16;
  const int word = lane_index() % WORDS, first = dot_element + word * (16 / ELEMENT);

  NA_ROLLED
  for (int operand = 0; operand < K::OWNER_OPERANDS; operand++) {
    const na_view &view = at.plan.pass.owner[operand];

    const int target = owner_buffer(at) + operand * K::OPERAND_BYTES + 16 * word;
    with_word_copy(at.plan, view, (at.plan.pass.dim[operand] - first) * ELEMENT, [&](auto copy) {
      NA_ROLLED
      for (int turn = 0; turn < WORDS / 2; turn++) {
        const int row = spread_row<WORDS>((32 * turn + lane_index()) / WORDS);
        copy(target + row * K::OWNER_ROW, owner_row(at, OWNER + operand, row) + first * view.dim);
      }
    });
  }
}

// A query's lse rides in the padding of its row.
template <typename K>
NA_DEVICE int staged_lse(const Place &at, int owner) {
  return owner_buffer(at) + owner * K::OWNER_ROW + K::OWNER_OPERANDS * K::OPERAND_BYTES;
}

template <typename K>
NA_DEVICE void fetch_lse(const Place &at) {
  if (lane_index() < NA_TILE_OWNERS)
    copy_async<REAL>(staged_lse<K>(at, lane_index()), owner_row(at, LSE, lane_index()));
}

// Replaces what a wide kernel's one warp has staged by other elements of the same rows.
template <typename K>
NA_DEVICE void refetch(const Place &at, int dot_element, bool with_owners) {
  sync_warp();
  fetch_halo<K>(at, dot_element);
  if (with_owners) fetch_owners<K>(at, dot_element);
  wait_copies();
  sync_warp();
}
