// What a warp knows of its tile and of the halo tokens at hand.
#pragma once

#include "cuda/products.cuh"

// The constants of one kernel.
template <int KIND_, int WIDTH_, bool WIDE_>
struct Kernel {
  static constexpr int KIND = KIND_, WIDTH = WIDTH_, OPERAND_BYTES = WIDTH * ELEMENT;
  static constexpr bool WIDE = WIDE_, KEYS_OWN = na_keys_own(KIND);
  static constexpr int HALO_OPERANDS = na_halo_operands(KIND),
                       OWNER_OPERANDS = na_owner_operands(KIND);
  static constexpr int RING_ROW = NA_ROW_BYTES(HALO_OPERANDS, WIDTH, ELEMENT);
  static constexpr int OWNER_ROW = NA_ROW_BYTES(OWNER_OPERANDS, WIDTH, ELEMENT);
  typedef Owners<WIDTH, !WIDE && OWNER_OPERANDS * WIDTH <= 128> Operand;
};

// A block's place: one segment of a strip, and one slice of the output's elements.
struct Strip {
  na_frame frame;
  int first[3];  // owner; a step replaces that of the major axis
  int end_step, first_element;
};

// A visit brings one chunk of a step's halo to every warp.
struct Visit {
  int step, sweep;
  int round, end_round;  // the queries' backward pass goes round its halo twice
  bool starts_step, ends_round;
  na_box chunk;
  int ring_first;  // where the chunk starts in the ring
};

// Lane l speaks for owner l % 16. One past the end of the map stands at a real owner's position.
struct Tile {
  int position[3];
  bool is_owner;
  int buffer;  // in shared memory, of its operands or slots
};

// What a chunk holds of a tile's halo, walked row-major in pieces.
struct Patch {
  int extent[3], tokens;
  int first[3];
  int ring_first;
  int bias_rows[2], slot_rows[2];  // for this thread's two owners, at the patch's first token
  bool dense, all_inside;

  // The pattern of windows in the patch, which consecutive steps mostly share.
  uint32_t low, high, shape;  // packed positions: this lane's window, and the extents
  uint32_t inverse[2];        // 2 ** 20 / (tokens in a plane, in a line), rounded up
  bool masks_kept;
};

template <int N>
struct Piece {
  int position[3];  // in the patch, of this lane's token
  int row;          // of that token in the ring
  uint32_t inside;  // bit 4 * n + i: pair [n][i] is in a window
  bool masked;
};

template <int N>
NA_DEVICE bool is_inside(const Piece<N> &piece, int n, int i) {
  return piece.inside >> (4 * n + i) & 1;
}

NA_DEVICE na_box block_at(const na_cuda_plan &plan, const Strip &strip, int step) {
  na_box block;
  NA_EACH_AXIS (a) {
    block.first[a] = a == plan.major ? step * plan.tiling.block[a] : strip.first[a];
    block.end[a] =
        na_min(block.first[a] + plan.tiling.block[a], na_owner_count(&plan.pass, &strip.frame, a));
  }
  return block;
}

NA_DEVICE Tile tile_at(const na_cuda_plan &plan, const Strip &strip, int step) {
  const na_box block = block_at(plan, strip, step);
  const na_shared_layout &shared = plan.shared;
  Tile tile;
  tile.is_owner = true;
  NA_EACH_AXIS (a) {
    const int position = block.first[a] + plan.warp_position[warp_index()][a] +
                         ((lane_index() & 15) >> plan.tile_shift[a] & (plan.tiling.tile[a] - 1));
    tile.is_owner &= position < block.end[a];
    tile.position[a] = na_min(position, block.end[a] - 1);
  }
  tile.buffer =
      shared.owners + (warp_index() * shared.owner_buffers + (step & (shared.owner_buffers - 1))) *
                          shared.owner_bytes;
  return tile;
}

NA_DEVICE char *owner_row(const na_view &view, const Strip &strip, const Tile &tile) {
  return na_origin(&view, &strip.frame, strip.frame.head) + na_offset(&view, tile.position);
}

NA_DEVICE char *shuffle_address(const char *address, int lane) {
  return (char *)shuffle((unsigned long long)address, lane);
}

NA_DEVICE int wrap(const na_cuda_plan &plan, int offset) {
  return offset < plan.shared.ring_bytes ? offset : offset - plan.shared.ring_bytes;
}

NA_DEVICE int dot(const int left[3], const int right[3]) {
  return left[0] * right[0] + left[1] * right[1] + left[2] * right[2];
}

// Positions are packed in 10-bit fields. Adding a field's top bit before subtracting makes that bit
// the result of a comparison, so one subtraction compares all three axes.
constexpr uint32_t FIELD_ONES = 1 << 20 | 1 << 10 | 1, FIELD_TOPS = FIELD_ONES << 9;

NA_DEVICE uint32_t pack_position(const int position[3]) {
  return position[0] << 20 | position[1] << 10 | position[2];
}

// Moves `patch` to this visit. False when the chunk holds nothing of the tile's halo.
template <typename K>
NA_DEVICE bool find_patch(const na_cuda_plan &plan, const Strip &strip, const Visit &visit,
                          const Tile &tile, const int table_first[3], Patch &patch) {
  const na_pass &pass = plan.pass;
  patch.dense = na_sweep_at(&pass, K::KEYS_OWN, 0, visit.sweep).dense;
  int low[3], high[3], in_chunk[3], in_table[3];
  uint32_t slot = patch.dense ? pass.slots : 0;  // wraps around outside the window
  bool is_empty = !shuffle((int)tile.is_owner, 0);
  NA_EACH_AXIS (a) {
    const na_range reach =
        na_reach(&pass, K::KEYS_OWN, patch.dense, &strip.frame, a, tile.position[a]);
    const int first = patch.first[a] = na_max(shuffle(reach.first, 0), visit.chunk.first[a]);
    const int extent = patch.extent[a] = na_min(shuffle(reach.end, 15), visit.chunk.end[a]) - first;
    is_empty |= extent <= 0;
    low[a] = na_clamp(reach.first - first, 0, extent);
    high[a] = na_clamp(reach.end - first, 0, extent);
    in_chunk[a] = first - visit.chunk.first[a];
    in_table[a] = first - tile.position[a] - table_first[a];
    slot +=
        (uint32_t)(K::KEYS_OWN ? tile.position[a] : first - reach.first) * na_slot_pitch(&pass, a);
  }
  if (is_empty) return false;
  patch.tokens = patch.extent[0] * patch.extent[1] * patch.extent[2];
  patch.ring_first = visit.ring_first + dot(in_chunk, plan.shared.pitch[patch.dense]);
  const int bias_row =
      pass.bias_entries && !patch.dense ? dot(in_table, plan.shared.table_pitch) : 0;
  EACH (half, 2) {
    patch.bias_rows[half] = shuffle(bias_row, row_lane(half));
    if (K::KIND < NA_ATTEND) patch.slot_rows[half] = shuffle((int)slot, row_lane(half));
  }

  const uint32_t packed_low = pack_position(low),
                 packed_high = tile.is_owner ? pack_position(high) : 0;
  const uint32_t shape = pack_position(patch.extent);
  patch.masks_kept =
      !warp_any(packed_low != patch.low || packed_high != patch.high || shape != patch.shape);
  if (patch.masks_kept) return true;
  patch.low = packed_low;
  patch.high = packed_high;
  patch.shape = shape;
  patch.all_inside = !warp_any(packed_low != 0 || packed_high != shape);
  patch.inverse[0] = ((1u << 20) - 1) / (patch.extent[1] * patch.extent[2]) + 1;
  patch.inverse[1] = ((1u << 20) - 1) / patch.extent[2] + 1;
  return true;
}

template <int N>
NA_DEVICE uint32_t find_mask(const Patch &patch, const Piece<N> &piece, bool is_token) {
  const uint32_t position = is_token ? pack_position(piece.position) : FIELD_TOPS - FIELD_ONES;
  uint32_t from_low[2], to_high[2], inside = 0;
  EACH (half, 2) {
    from_low[half] = FIELD_TOPS - shuffle(patch.low, row_lane(half));
    to_high[half] = FIELD_TOPS - FIELD_ONES + shuffle(patch.high, row_lane(half));
  }
  EACH (n, N)
    EACH (j, 2) {
      const uint32_t column = shuffle(position, column_lane(n, j));
      EACH (half, 2) {
        const bool holds =
            (~((column + from_low[half]) & (to_high[half] - column)) & FIELD_TOPS) == 0;
        inside |= (uint32_t)holds << (4 * n + 2 * half + j);
      }
    }
  return inside;
}

// The piece from token `first` of the patch. Lanes past the last token repeat it, masked.
template <int N>
NA_DEVICE Piece<N> find_piece(const na_cuda_plan &plan, const Patch &patch, int first) {
  Piece<N> piece;
  const int token = first + (lane_index() & (8 * N - 1));
  int rest = na_min(token, patch.tokens - 1);
  piece.position[0] = rest * patch.inverse[0] >> 20;
  rest -= piece.position[0] * patch.extent[1] * patch.extent[2];
  piece.position[1] = rest * patch.inverse[1] >> 20;
  piece.position[2] = rest - piece.position[1] * patch.extent[2];
  piece.row = wrap(plan, patch.ring_first + dot(piece.position, plan.shared.pitch[patch.dense]));

  piece.masked = !patch.all_inside || first + 8 * N > patch.tokens;
  piece.inside = 0xffff;
  if (!piece.masked) return piece;
  const int kept =
      plan.shared.masks + 2 * (warp_index() * NA_KEPT_MASKS * 32 + first + lane_index());
  if (patch.masks_kept) {
    piece.inside = load_shared<uint16_t>(kept);
  } else {
    piece.inside = find_mask(patch, piece, token < patch.tokens);
    store_shared(kept, (uint16_t)piece.inside);
  }
  return piece;
}
