// Sizes blocks, chunks and tasks so that a thread works within its second-level cache.
#include "tiled/plan.h"

#include "cpu/cpu.h"
#include "os.h"

enum {
  STAGE_BYTES = 256 << 10,
  STATE_BYTES = 192 << 10,
  TABLE_BYTES = 128 << 10,
  MOST_CHUNK_TOKENS = 1024,
  MOST_BLOCK_OWNERS = 256,
  // Small problems get smaller blocks, down to this size, to leave work for every thread.
  FEWEST_BLOCK_OWNERS = 64,
  WANTED_BLOCKS = 32,
  TASK_OWNERS = 1024,  // enough to pay for a head's bias table
  MOST_BIAS_TASKS = 256,
  MOST_BIAS_SUM_BYTES = 16 << 20,
  WORK_PER_THREAD = 1 << 18,  // multiply-adds that outweigh waking a thread
};

static void choose_tile(na_cpu_plan *plan) {
  int *tile = plan->tiling.tile;
  NA_EACH_AXIS (a) {
    tile[a] = 1;
    plan->lane_position[a][0] = 0;
  }
  for (int lanes = 1; lanes < plan->kernels->lanes; lanes *= 2) {
    const int axis = na_grow(&plan->pass, tile);
    NA_EACH_AXIS (a) {
      int *position = plan->lane_position[a];
      for (int i = 0; i < lanes; i++)
        position[lanes + i] = position[i] + (a == axis ? tile[a] / 2 : 0);
    }
  }
}

static int64_t steps_of(const na_cpu_plan *plan) {
  return plan->pass.batch * na_product(plan->pass.residues) * na_product(plan->tiling.blocks);
}

static void choose_block(na_cpu_plan *plan, int real_bytes) {
  const na_pass *pass = &plan->pass;
  na_tiling *tiling = &plan->tiling;
  const int most = na_min(MOST_BLOCK_OWNERS, STATE_BYTES / (plan->state_vectors * real_bytes));
  int shape[3] = {tiling->tile[0], tiling->tile[1], tiling->tile[2]};
  na_set_block(pass, shape, tiling);
  while (
      na_product(tiling->blocks) > 1 && 2 * na_product(shape) <= most &&
      (na_product(shape) < FEWEST_BLOCK_OWNERS || steps_of(plan) * pass->heads > WANTED_BLOCKS)) {
    na_grow(pass, shape);
    na_set_block(pass, shape, tiling);
  }
}

static void choose_table(na_cpu_plan *plan, int vector_bytes) {
  const na_pass *pass = &plan->pass;
  plan->whole_table = (na_box){{0}, {0}};
  if (!pass->bias_entries) return;
  na_box whole;
  int extents[3];
  NA_EACH_AXIS (a) {
    const int size = na_min(pass->window[a].size, na_longest_count(pass, a));
    whole.first[a] = 1 - size;
    whole.end[a] = size + plan->tiling.tile[a] - 1;
    extents[a] = na_extent(&whole, a);
  }
  if (na_product(extents) * vector_bytes <= TABLE_BYTES) plan->whole_table = whole;
}

static int64_t take(na_cpu_scratch *scratch, int64_t bytes) {
  const int64_t offset = scratch->size;
  scratch->size += na_round_up(bytes, 128);
  return offset;
}

static void lay_out_scratch(na_cpu_plan *plan, int real_bytes) {
  const na_pass *pass = &plan->pass;
  const na_tiling *tiling = &plan->tiling;
  const int64_t vector = (int64_t)plan->kernels->lanes * real_bytes;
  const int64_t tokens = na_max64(na_product(tiling->chunk[0]), na_product(tiling->chunk[1]));
  const int64_t table = pass->bias_entries ? na_max64(na_volume(&plan->whole_table), tokens) : 0;
  int tiles[3];
  NA_EACH_AXIS (a) tiles[a] = tiling->block[a] / tiling->tile[a];
  na_cpu_scratch *scratch = &plan->scratch;
  scratch->size = 0;
  for (int i = 0; i < 2; i++) {
    scratch->stage[i] = take(scratch, tokens * plan->padded_dim[i] * real_bytes);
    scratch->pairs[i] = take(scratch, (tokens + NA_CPU_SPARE_ROWS) * vector);
  }
  scratch->rows = take(scratch, (tokens + NA_CPU_SPARE_ROWS) * (int64_t)sizeof(void *));
  scratch->tables[0] = take(scratch, pass->kind == NA_MIX ? 0 : table * vector);
  scratch->tables[1] = take(scratch, pass->sums_bias ? table * vector : 0);
  scratch->bias_row = take(scratch, table * real_bytes + 2 * vector);
  scratch->spans = take(scratch, 2 * vector * (tiles[0] + tiles[1] + tiles[2]));
  scratch->states = take(scratch, (1 + na_product(tiles)) * plan->state_vectors * vector);
}

static void choose_tasks(na_cpu_plan *plan, int real_bytes, int64_t threads) {
  const na_pass *pass = &plan->pass;
  const int64_t owners = na_product(plan->tiling.block);
  plan->steps = steps_of(plan);
  const int64_t steps_per_task =
      na_clamp((int)na_min64(plan->steps * pass->heads / WANTED_BLOCKS, TASK_OWNERS / owners), 1,
               TASK_OWNERS);
  plan->parts = na_ceil_div(plan->steps, steps_per_task);
  if (pass->sums_bias) {
    const int64_t tasks =
        na_min64(MOST_BIAS_TASKS, MOST_BIAS_SUM_BYTES / real_bytes / pass->bias_entries);
    plan->parts = na_min64(plan->parts, na_max64(tasks / pass->heads, 1));
  }
  const double pairs =
      (double)na_product(pass->dense_slice) + (pass->additional_own ? 0 : pass->slots);
  const double work = (double)(plan->steps * pass->heads * owners) * (pairs + 8) *
                      (pass->dim[0] + pass->dim[1] + 8);
  plan->workers = plan->parts * pass->heads;
  if (work < (double)plan->workers * WORK_PER_THREAD)
    plan->workers = 1 + (int64_t)(work / WORK_PER_THREAD) / 2;
  if (plan->workers > 1)
    plan->workers = na_min64(plan->workers, threads ? threads : na_core_count());
}

int64_t na_cpu_make_plan(na_cpu_plan *plan, int64_t threads) {
  const na_pass *pass = &plan->pass;
  plan->kernels = na_cpu_kernels_for(pass->dtype);
  const int real_bytes = na_element_size(na_real_dtype(pass->dtype));
  for (int i = 0; i < 2; i++)
    plan->padded_dim[i] = (int)na_round_up(pass->dim[i], plan->kernels->lanes);
  const int dims = plan->padded_dim[0] + plan->padded_dim[1];
  plan->state_vectors = NA_CPU_STATISTICS + (pass->kind > NA_ATTEND ? 2 : 1) * dims;
  choose_tile(plan);
  choose_block(plan, real_bytes);
  int halo[3];
  NA_EACH_AXIS (a) halo[a] = na_widest_halo(pass, a, plan->tiling.block[a]);
  na_set_chunks(pass, halo, na_min(MOST_CHUNK_TOKENS, STAGE_BYTES / (dims * real_bytes)),
                &plan->tiling);
  choose_table(plan, plan->kernels->lanes * real_bytes);
  lay_out_scratch(plan, real_bytes);
  choose_tasks(plan, real_bytes, threads);
  return plan->parts;
}
