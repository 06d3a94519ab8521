// Where things lie in a block's shared memory, padded so that a warp's accesses meet no bank twice.
#pragma once

#include "cuda/plan.h"

// What follows from the width and the tile: the runs of slots, and a row of the ring.
void na_lay_out_rows(na_cuda_plan *plan);

// The rest, for the tiling's chunks and for `ahead` planes beyond one, or for a second chunk if
// that is negative.
void na_lay_out_shared(na_cuda_plan *plan, int ahead);
