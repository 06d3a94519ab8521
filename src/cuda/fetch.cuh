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

// Calls each_row(copy), where copy(target, row, operand) starts the copy of this lane's word, from
// element first[operand] of the row, in the quickest way.
template <typename EachRow>
NA_DEVICE void with_word_copy(const na_cuda_plan &plan, const na_view *views, const int (&first)[2],
                              EachRow each_row) {
  const int *dim = plan.pass.dim;
  if (plan.load_bytes == 16) {
    each_row([&](int target, const char *row, int i) {
      copy_async<16>(target, row + first[i] * ELEMENT, first[i] < dim[i]);
      store_shared(target, Bytes<16>{}, first[i] >= dim[i]);
    });
  } else {
    each_row([&](int target, const char *row, int i) {
      copy_word_in_parts(plan, target, row + first[i] * views[i].dim, views[i].dim,
                         (dim[i] - first[i]) * ELEMENT);
    });
  }
}

// Reorders each eight rows of WORDS words, so that eight consecutive lanes write to all banks.
template <int WORDS>
NA_DEVICE int spread_row(int row) {
  return WORDS >= 8 ? row : (row & ~7) + (row & 7) * WORDS % 8 + (row & 7) * WORDS / 8;
}

// Positions within a chunk are unsigned, which halves the multiplications.
NA_DEVICE const char *row_at(const char *first, const na_view &view, const int (&position)[3]) {
  NA_EACH_AXIS (a) first += (int64_t)((uint32_t)position[a] * (uint64_t)view.axis[a]);
  return first;
}

// Calls use(row in the ring, position) for the tokens of the fetch, with LANES lanes on each.
template <int LANES, typename Use>
NA_DEVICE void for_each_fetched(const Place &at, Use use) {
  const Grid grid = VISIT(at.visit, fetch);
  const int tokens = tokens_in(grid), *pitch = at.plan.shared.pitch[is_dense(at)];
  NA_ROLLED
  for (int token = spread_row<LANES>(thread_index() / LANES); token < tokens;
       token += at.plan.warps * (32 / LANES)) {
    int position[3];
    find_position(grid, token, position);
    use(ring_row(at, grid.offset + dot(position, pitch)), position);
  }
}

// Operands that enter dots start at `dot_element`, and the others at the visit's slice.
template <typename K>
NA_DEVICE void fetch_halo(const Place &at, int dot_element) {
  constexpr int WORDS = K::OPERAND_BYTES / 16;
  const na_pass &pass = at.plan.pass;
  if (K::KIND == NA_MIX && !pass.out[0].data) return;
  const na_view *views = &pass.halo[na_halo_index(K::KEYS_OWN, is_dense(at))];
  const int word = lane_index() % WORDS;
  const char *rows[2];
  int first[2] = {};
  EACH (i, K::HALO_OPERANDS) {
    rows[i] = VISIT_ITEM(at.visit, rows, HALO + i);
    first[i] = (i < K::OWNER_OPERANDS ? dot_element : at.first_element) + word * (16 / ELEMENT);
  }
  const char *statistics = K::KIND == NA_ATTEND_DKV ? VISIT_ITEM(at.visit, rows, DELTA) : nullptr;
  with_word_copy(at.plan, views, first, [&](auto copy) {
    for_each_fetched<WORDS>(at, [&](int row, const int(&position)[3]) {
      EACH (i, K::HALO_OPERANDS)
        copy(row + i * K::OPERAND_BYTES + 16 * word, row_at(rows[i], views[i], position), i);
      if (K::KIND != NA_ATTEND_DKV) return;
      // A query's lse and delta ride in the padding of its row.
      copy_async<2 * REAL>(row + 2 * K::OPERAND_BYTES, row_at(statistics, pass.delta, position),
                           word == 0);
    });
  });
}

template <typename K>
NA_DEVICE void fetch_owners(const Place &at, int dot_element) {
  constexpr int WORDS = K::OPERAND_BYTES / 16;
  const int word = lane_index() % WORDS, first = dot_element + word * (16 / ELEMENT);
  with_word_copy(at.plan, at.plan.pass.owner, {first, first}, [&](auto copy) {
    NA_ROLLED
    for (int owner = spread_row<WORDS>(lane_index() / WORDS); owner < NA_TILE_OWNERS;
         owner += 32 / WORDS) {
      const int target = owner_buffer(at) + owner * K::OWNER_ROW + 16 * word;
      const char *rows[2];
      EACH (i, K::OWNER_OPERANDS) rows[i] = owner_row(at, OWNER + i, owner);
      EACH (i, K::OWNER_OPERANDS) copy(target + i * K::OPERAND_BYTES, rows[i], i);
    }
  });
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
