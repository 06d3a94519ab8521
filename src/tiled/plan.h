// Shapes in which a pass is walked. A tile of owners shares one product, a block of tiles shares
// one staged copy of its halo, and a halo that does not fit the stage goes in chunks.
#pragma once

#include "tiled/pass.h"

typedef struct na_tiling {
  int tile[3];      // owners; powers of two
  int block[3];     // owners; multiples of the tile
  int blocks[3];    // that cover the longest residue
  int chunk[2][3];  // halo tokens, for [window, dense] sweeps
} na_tiling;

NA_INLINE int na_longest_count(const na_pass *pass, int axis) {
  return pass->count[axis] + (pass->longer[axis] > 0);
}

// The most slots that a window fills on an axis. A causal one may be longer than its residue.
NA_INLINE int na_filled_slots(const na_pass *pass, int axis) {
  return na_min(pass->window[axis].size, na_longest_count(pass, axis));
}

NA_INLINE int64_t na_product(const int shape[3]) { return (int64_t)shape[0] * shape[1] * shape[2]; }

// The owners of block `index`. Empty when this residue is a short one that ends before it.
NA_INLINE na_box na_block_at(const na_pass *pass, const na_tiling *tiling, const na_frame *frame,
                             const int index[3]) {
  na_box block;
  NA_EACH_AXIS (a) {
    block.first[a] = index[a] * tiling->block[a];
    block.end[a] = na_min(block.first[a] + tiling->block[a], na_owner_count(pass, frame, a));
  }
  return block;
}

#ifndef __cplusplus
// Bounds on the halo extent of `owners` owners that start at a multiple of `owners`: away from the
// borders, and anywhere.
int na_usual_halo(const na_pass *pass, int axis, int owners);
int na_widest_halo(const na_pass *pass, int axis, int owners);

// Doubles `shape` on the axis that saves the most halo tokens in all, and returns that axis.
int na_grow(const na_pass *pass, int shape[3]);

// Sets `block` to at most `shape`, as even as the same number of blocks allows, and `blocks`.
void na_set_block(const na_pass *pass, const int shape[3], na_tiling *tiling);

// Cuts a block's `halo`, and the dense one, into chunks of at most `capacity` >= 1 tokens. Slow
// axes are cut first.
void na_set_chunks(const na_pass *pass, const int halo[3], int capacity, na_tiling *tiling);
#endif
