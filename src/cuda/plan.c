// Chooses the block of tiles, and how its halo goes through shared memory, by a cost model.
#include <math.h>
#include <string.h>

#include "cuda/launch.h"

// The tests lower this, so that small problems take long strips too.
#ifndef NA_FEWEST_BLOCKS
#define NA_FEWEST_BLOCKS 256
#endif

enum {
  RESERVED_SHARED = 1024,  // that the system keeps for each block
  MOST_STAGED_SLOT_BYTES = 6 << 10,
  MOST_RING_SLOT_BYTES = 208,  // of a row; longer ones would leave no room for a block's halo
  MOST_RUN_OWNERS = 4,         // more would meet on the banks
  FAR_ON_BANKS = 14,           // bytes that four lanes' slots span
  WHOLE_TABLE_CELLS = 1024,
  MOST_SUM_TABLE_BYTES = 6 << 10,
  WANTED_BLOCKS = 8 * NA_FEWEST_BLOCKS,
  MOST_BIAS_SUM_BYTES = 32 << 20,
};

static int element_of(const na_cuda_plan *plan) { return na_element_size(plan->pass.dtype); }
static int real_of(const na_cuda_plan *plan) {
  return na_element_size(na_real_dtype(plan->pass.dtype));
}

static int ring_row_of(const na_cuda_plan *plan) {
  const int bytes = na_row_bytes(na_halo_operands(plan->pass.kind), plan->width, element_of(plan));
  return plan->pass.kind == NA_MIX_KEYS ? bytes + (plan->staged_bytes & -32) : bytes;
}

static void choose_width(na_cuda_plan *plan) {
  const na_pass *pass = &plan->pass;
  const int longest = na_max(pass->dim[0], pass->dim[1]);
  for (plan->width = 16; plan->width < na_min(longest, na_most_width(element_of(plan)));)
    plan->width *= 2;
  const int dotted[] = {0, pass->dim[0], longest};
  plan->wide = dotted[na_owner_operands(pass->kind)] > plan->width;
  const int written[NA_KINDS] = {1, longest, longest, pass->dim[1], pass->dim[0], longest};
  plan->slices = (written[pass->kind] + plan->width - 1) / plan->width;
}

static void choose_tile(na_cuda_plan *plan) {
  int *tile = plan->tiling.tile;
  tile[0] = tile[1] = tile[2] = 1;
  while (na_product(tile) < NA_TILE_OWNERS) na_grow(&plan->pass, tile);
  plan->tile_shift[2] = 0;
  plan->tile_shift[1] = __builtin_ctz((unsigned)tile[2]);
  plan->tile_shift[0] = __builtin_ctz((unsigned)(tile[1] * tile[2]));
  for (plan->major = 0; plan->major < 2 && na_longest_count(&plan->pass, plan->major) == 1;)
    plan->major++;
  NA_EACH_AXIS (a) {
    plan->is_major[a] = a == plan->major;
    plan->mask_repeat[a] = 0xffff / ((1 << (tile[a] << plan->tile_shift[a])) - 1);
  }
}

// Pads `bytes` to `target` modulo `period`, a power of two.
static int pad_to(int bytes, int target, int period) {
  return bytes + ((target - bytes) & (period - 1));
}

// How near two rows come on the banks, in bytes, if one of `count` starts `pitch` after another.
static int bank_distance(const int *starts, int count, int pitch) {
  int least = FAR_ON_BANKS;
  for (int i = 0; i < count * count; i++) {
    const int gap = (starts[i / count] + pitch - starts[i % count]) & 127;
    least = na_min(least, na_min(gap, 128 - gap));
  }
  return least;
}

// Places a tile's rows of slots, one bit of the owner's index at a time. Rows keep their distance
// modulo 16, runs share no word, and eight owners find one token's slots on different banks.
static void place_runs(na_cuda_plan *plan, int row) {
  const na_pass *pass = &plan->pass;
  int *offsets = plan->run_offsets, first_slots[NA_TILE_OWNERS] = {0};
  for (int count = 1, axis = 2; count < NA_TILE_OWNERS; count *= 2) {
    while (count >= plan->tiling.tile[axis] << plan->tile_shift[axis]) axis--;
    const int tokens = count >> plan->tile_shift[axis];
    const int shift = tokens * na_slot_pitch(pass, axis) * element_of(plan);
    int best = offsets[count - 1] + row;
    if (count >= plan->run_owners) {
      const int first = best = pad_to(best + 15, (int)(tokens * pass->weights.axis[axis] % 16), 16);
      for (int pitch = first; count < 8 && pitch < first + 128; pitch += 16) {
        if (bank_distance(first_slots, count, pitch - shift) >
            bank_distance(first_slots, count, best - shift))
          best = pitch;
      }
    }
    for (int i = 0; i < count; i++) {
      offsets[count + i] = offsets[i] + best;
      first_slots[count + i] = first_slots[i] + best - shift;
    }
  }
}

// Rows of slots are seldom aligned, but a run of them can move in 16-byte words all the same.
static void choose_slot_runs(na_cuda_plan *plan) {
  const na_pass *pass = &plan->pass;
  const bool keys_own = na_keys_own(pass->kind);
  const int64_t row = ((int64_t)pass->slots + (keys_own ? 0 : pass->additional)) * element_of(plan);
  plan->run_owners = plan->staged_bytes = 0;
  memset(plan->run_offsets, 0, sizeof plan->run_offsets);
  if (pass->kind > NA_MIX_KEYS || pass->additional_own || pass->weights.dim != element_of(plan) ||
      row > (keys_own ? MOST_RING_SLOT_BYTES : MOST_STAGED_SLOT_BYTES / NA_TILE_OWNERS))
    return;
  plan->run_owners =
      !keys_own && pass->weights.axis[2] == row ? na_min(plan->tiling.tile[2], MOST_RUN_OWNERS) : 1;
  if (!keys_own) place_runs(plan, (int)row);
  const int last = keys_own ? 0 : plan->run_offsets[NA_TILE_OWNERS - 1];
  plan->staged_bytes = (int)na_round_up(last + row + 16 - element_of(plan), 16);
}

static int take(na_shared_layout *shared, int bytes) {
  const int offset = shared->size;
  shared->size += (bytes + 15) & -16;
  return offset;
}

static void lay_out_tables(na_cuda_plan *plan) {
  const na_pass *pass = &plan->pass;
  na_shared_layout *shared = &plan->shared;
  shared->table_cells = shared->table_pitch[0] = shared->table_pitch[1] = shared->table_pitch[2] =
      0;
  if (!pass->bias_entries) return;
  NA_EACH_AXIS (a) shared->table[a] = 2 * na_filled_slots(pass, a) - 1;
  if (na_product(shared->table) > WHOLE_TABLE_CELLS) {
    NA_EACH_AXIS (a)
      shared->table[a] =
          na_min(shared->table[a], plan->tiling.chunk[0][a] + plan->tiling.block[a] - 1);
  }
  // Eight owners then add to eight different groups of banks, or two lines of them read from
  // different banks.
  const int line = shared->table[2];
  shared->table_pitch[2] = 1;
  shared->table_pitch[1] = shared->table[1] == 1 ? line
                           : pass->sums_bias     ? pad_to(line, plan->tiling.tile[2], 8)
                           : line > 22           ? pad_to(line, 16, 32)
                                                 : line;
  shared->table_pitch[0] = shared->table[1] * shared->table_pitch[1];
  shared->table_cells = shared->table[0] * shared->table_pitch[0];
  const int bytes = shared->table_cells * real_of(plan);
  // Pairs outside the windows read the bias too, up to a tile beyond the table, and drop it.
  int margin = NA_MOST_WIDENING * real_of(plan);
  NA_EACH_AXIS (a) margin += (plan->tiling.tile[a] - 1) * shared->table_pitch[a] * real_of(plan);
  shared->bias = take(shared, pass->kind == NA_MIX ? 0 : bytes + 2 * margin) + margin;
  shared->sum_copies = 4 * bytes <= MOST_SUM_TABLE_BYTES   ? 4
                       : 2 * bytes <= MOST_SUM_TABLE_BYTES ? 2
                                                           : 1;
  shared->bias_sums = take(shared, pass->sums_bias ? plan->warps * shared->sum_copies * bytes : 0);
}

static void lay_out_warp(na_cuda_plan *plan, int owner_buffers) {
  na_shared_layout *shared = &plan->shared;
  const int kind = plan->pass.kind, element = element_of(plan), operands = na_owner_operands(kind);
  const int slot_bytes = kind == NA_MIX_KEYS ? 0 : plan->staged_bytes;
  shared->size =
      na_exchange_bytes(kind, element) + na_queued_visits(plan->width, element) * NA_VISIT_BYTES;
  shared->owner_bytes =
      operands ? NA_TILE_OWNERS * na_row_bytes(operands, plan->width, element) : slot_bytes;
  shared->owner_buffers = owner_buffers;
  shared->owners = take(shared, owner_buffers * shared->owner_bytes);
  shared->slots = take(shared, kind == NA_DOTS ? slot_bytes : 0);
  NA_EACH_AXIS (a)
    shared->masks[a] = take(shared, 2 * na_max(plan->tiling.chunk[0][a], plan->tiling.chunk[1][a]));
  shared->warp_bytes = shared->size;
}

// What a plan is made from. Halos are by axis, then by tiles in the block.
typedef struct search {
  const na_gpu *gpu;
  int tiles[3], tile_halo[3];
  int halo[3][NA_MOST_WARPS + 1];
  int wanted_warps;
} search;

// Lays out shared memory for the tiling's chunks, and for `ahead` planes beyond one, or a second
// chunk if that is negative.
static void lay_out(na_cuda_plan *plan, const search *s, int ahead) {
  na_shared_layout *shared = &plan->shared;
  const int row = shared->ring_row = ring_row_of(plan);

  int ring = 0;
  for (int dense = 0; dense < 2; dense++) {
    // Lines are padded so that a tile's halo runs on through the banks as if it were contiguous.
    const int *chunk = plan->tiling.chunk[dense];
    int *pitch = shared->pitch[dense], bytes = row, run = row;
    for (int a = 2; a >= 0; a--) {
      pitch[a] = chunk[a] > 1 ? pad_to(bytes, run, 128) : bytes;
      bytes = chunk[a] * pitch[a];
      run *= dense ? chunk[a] : na_min(chunk[a], a == 2 ? shared->even_line : s->tile_halo[a]);
    }
    ring = na_max(ring, ahead < 0 ? 2 * bytes : bytes + (dense ? 0 : ahead * pitch[plan->major]));
  }
  shared->ring_bytes = (ring + 127) & -128;
  lay_out_warp(plan, ahead > 0 ? 2 : 1);
  shared->size = shared->ring_bytes + row;
  shared->owner_offsets = take(shared, (NA_TILE_ROWS + 1) * NA_TILE_OWNERS * (int)sizeof(int64_t));
  shared->warps = take(shared, plan->warps * shared->warp_bytes);
  lay_out_tables(plan);
}

typedef enum staging { RING_AHEAD, RING, STREAM } staging;

// Sets the block, chunks and layout. False when they do not fit the GPU.
static bool arrange(na_cuda_plan *plan, const search *s, const int tiles[3], staging mode) {
  na_tiling *tiling = &plan->tiling;
  int halo[3];
  NA_EACH_AXIS (a) {
    tiling->block[a] = tiles[a] * tiling->tile[a];
    tiling->blocks[a] = (s->tiles[a] + tiles[a] - 1) / tiles[a];
    halo[a] = s->halo[a][tiles[a]];
  }
  plan->warps = tiles[0] * tiles[1] * tiles[2];
  const int most = s->gpu->shared_per_block;
  if (mode != STREAM) {
    if (plan->wide || na_product(halo) > NA_MOST_CHUNK_TOKENS) return false;
    na_set_chunks(&plan->pass, halo, na_max((int)na_product(halo), 32), tiling);
    lay_out(plan, s, mode == RING_AHEAD ? tiling->block[plan->major] : 0);
    return plan->shared.size <= most;
  }
  const int blocks = (s->wanted_warps + plan->warps - 1) / plan->warps;
  const int budget = na_min(most, s->gpu->shared_per_sm / blocks - RESERVED_SHARED);
  // A wide kernel fetches its operands anew for each piece, so a chunk is one piece.
  int capacity =
      plan->wide ? 32 : na_clamp(budget / (2 * ring_row_of(plan)), 32, NA_MOST_CHUNK_TOKENS);
  for (;; capacity = capacity * 3 / 4) {
    na_set_chunks(&plan->pass, halo, capacity, tiling);
    lay_out(plan, s, plan->wide ? 0 : -1);
    if (plan->shared.size <= (capacity > 42 ? budget : most)) return true;
    if (capacity < 2) return false;
  }
}

// Relative time, in bytes moved: the traffic, plus the work of all warps, idle ones included.
static double cost_of(const na_cuda_plan *plan, const search *s, staging mode) {
  const na_pass *pass = &plan->pass;
  const na_tiling *tiling = &plan->tiling;
  const bool keeps_planes = mode != STREAM && na_sweep_count(pass, na_keys_own(pass->kind)) == 1;
  double owners = 1, fetched = 1;
  NA_EACH_AXIS (a) {
    const double count = na_longest_count(pass, a);
    const double overlap = keeps_planes && a == plan->major ? 0 : pass->window[a].size - 1;
    owners *= count;
    fetched *= pass->additional_own
                   ? (double)tiling->blocks[a] * pass->dense_slice[a]
                   : fmin(count + (tiling->blocks[a] - 1) * overlap, count * tiling->blocks[a]);
  }
  const double visits =
      mode == STREAM ? 1 + 32.0 / (double)na_product(tiling->chunk[pass->additional_own]) : 1;
  const double warps = (double)na_product(tiling->blocks) * plan->warps;
  const double work =
      warps * ((double)na_product(s->tile_halo) + 32) * (12 + plan->width / 4.0) * visits;
  const int blocks =
      na_min(s->gpu->shared_per_sm / (plan->shared.size + RESERVED_SHARED),
             na_resident_warps(pass->kind, plan->width, element_of(plan)) / plan->warps);
  const double occupancy = fmin(1, (double)na_max(blocks, 1) * plan->warps / s->wanted_warps);
  // Without fetching ahead, only other blocks hide the wait, and a one-step strip has none to do.
  const double waiting =
      mode == RING && tiling->blocks[plan->major] > 1 ? 1 + 0.5 / na_max(blocks, 1) : 1;
  return (2 * (owners + fetched) * (ring_row_of(plan) - 16) + work) * waiting /
         (occupancy * occupancy);
}

static void choose_block(na_cuda_plan *plan, const na_gpu *gpu) {
  const na_pass *pass = &plan->pass;
  const int most = plan->wide ? 1 : NA_MOST_WARPS;
  search s = {.gpu = gpu};
  s.wanted_warps = na_min(pass->kind > NA_ATTEND ? 8 : 12,
                          na_resident_warps(pass->kind, plan->width, element_of(plan)));
  NA_EACH_AXIS (a) {
    const int tile = plan->tiling.tile[a];
    s.tiles[a] = (na_longest_count(pass, a) + tile - 1) / tile;
    s.tile_halo[a] = na_usual_halo(pass, a, tile);
    for (int n = 1; n <= na_min(most, s.tiles[a]); n++)
      s.halo[a][n] = na_widest_halo(pass, a, n * tile);
  }
  const na_frame frame = {0};
  const int middle = (s.tiles[2] - 1) / 2 * plan->tiling.tile[2];
  const int last = na_min(middle + plan->tiling.tile[2], na_longest_count(pass, 2)) - 1;
  plan->shared.even_line =
      na_reach(pass, na_keys_own(pass->kind), pass->additional_own, &frame, 2, last).end -
      na_reach(pass, na_keys_own(pass->kind), pass->additional_own, &frame, 2, middle).first;
  int tiles[3], best[3] = {1, 1, 1};
  staging best_mode = STREAM;
  double best_cost = INFINITY;
  for (tiles[0] = 1; tiles[0] <= na_min(most, s.tiles[0]); tiles[0]++) {
    for (tiles[1] = 1; tiles[1] <= na_min(most / tiles[0], s.tiles[1]); tiles[1]++) {
      for (tiles[2] = 1; tiles[2] <= na_min(most / (tiles[0] * tiles[1]), s.tiles[2]); tiles[2]++) {
        for (staging mode = RING_AHEAD; mode <= STREAM; mode++) {
          const double cost = arrange(plan, &s, tiles, mode) ? cost_of(plan, &s, mode) : INFINITY;
          if (cost >= best_cost) continue;
          best_cost = cost;
          best_mode = mode;
          NA_EACH_AXIS (a) best[a] = tiles[a];
        }
      }
    }
  }
  arrange(plan, &s, best, best_mode);
  for (int warp = 0; warp < plan->warps; warp++) {
    const int index[3] = {warp / (best[1] * best[2]), warp / best[2] % best[1], warp % best[2]};
    NA_EACH_AXIS (a) plan->warp_position[warp][a] = index[a] * plan->tiling.tile[a];
  }
  NA_EACH_AXIS (a) {
    plan->chunks[0][a] = (int)na_ceil_div(s.halo[a][best[a]], plan->tiling.chunk[0][a]);
    plan->chunks[1][a] = (int)na_ceil_div(pass->dense_slice[a], plan->tiling.chunk[1][a]);
  }
  const int64_t window = na_product(plan->chunks[0]), dense = na_product(plan->chunks[1]);
  plan->round_visits = !na_keys_own(pass->kind)
                           ? window + dense
                           : pass->group * (pass->additional_own ? dense : window);
}

// Cuts strips into segments when there are few. A cut fetches a window's length again, so beyond
// filling the GPU only strips of many windows are cut. None of this depends on the number of SMs.
static void choose_strips(na_cuda_plan *plan) {
  const na_pass *pass = &plan->pass;
  const int steps = plan->tiling.blocks[plan->major];
  const int64_t whole = pass->batch * na_product(pass->residues) *
                        (na_product(plan->tiling.blocks) / steps) * plan->slices;
  const int64_t free_cuts = na_min64(
      na_longest_count(pass, plan->major) / (5 * (int64_t)pass->window[plan->major].size - 4),
      steps / 8);

  const int64_t segments = na_max64(na_ceil_div(NA_FEWEST_BLOCKS, whole * pass->heads),
                                    na_min64(WANTED_BLOCKS / (whole * pass->heads), free_cuts));
  plan->steps = plan->round_visits > 1 ? 1 : (int)na_ceil_div(steps, segments);
  NA_EACH_AXIS (a) plan->strip_count[a] = plan->tiling.blocks[a];
  plan->strip_count[plan->major] = (steps + plan->steps - 1) / plan->steps;
  plan->strips = whole * plan->strip_count[plan->major];
  // Short strips share a block, and with it one queue of visits and one bias table.
  const int64_t queued =
      (na_queued_visits(plan->width, element_of(plan)) - 2) / (plan->steps * plan->round_visits);
  const int64_t in_turn = na_max64(na_min64(queued, plan->strips * pass->heads / WANTED_BLOCKS), 1);
  const int64_t most_blocks =
      pass->sums_bias
          ? na_min64(WANTED_BLOCKS, MOST_BIAS_SUM_BYTES / real_of(plan) / pass->bias_entries)
          : INT32_MAX;
  plan->parts =
      (int)na_min64(na_ceil_div(plan->strips, in_turn), na_max64(most_blocks / pass->heads, 1));
}

int64_t na_cuda_make_plan(na_cuda_plan *plan, const na_gpu *gpu) {
  plan->scale = (float)plan->pass.scale;
  choose_width(plan);
  choose_tile(plan);
  choose_slot_runs(plan);
  choose_block(plan, gpu);
  choose_strips(plan);
  return plan->parts;
}
