// The CPU kernels, compiled once for each instruction set and width. This file walks tasks, blocks,
// chunks and tiles; split.h and fused.h say what is done with each piece.
#include "cpu/fused.h"
#include "cpu/split.h"

typedef void piece_function(worker *w, const tile *t);

ALWAYS_INLINE void copy_chunk(int dtype, const worker *w, const na_view *view, const char *origin,
                              int operand, real *to) {
  const na_box chunk = w->chunk;
  const int dim = w->pass->dim[operand], padded_dim = w->plan->padded_dim[operand];
  const int64_t step = view->axis[2], stride = view->dim;
  EACH_ROW (chunk, z, y) {
    const int first[3] = {z, y, chunk.first[2]};
    const char *from = origin + na_offset(view, first);
    for (int x = 0; x < na_extent(&chunk, 2); x++, to += padded_dim)
      load_row(dtype, to, from + x * step, dim, stride);
  }
}

static void stage_chunk(worker *w, int operand) {
  const na_pass *pass = w->pass;
  const na_view *view =
      &pass->halo[na_halo_index(na_keys_own(pass->kind), w->sweep.dense) + operand];
  const char *origin = na_origin(view, &w->frame, w->sweep.head);
  real *stage = (real *)(w->scratch + w->plan->scratch.stage[operand]);
  const int64_t token = w->plan->padded_dim[operand], row = token * na_extent(&w->chunk, 2);
  WITH_DTYPE(pass->dtype, copy_chunk, w, view, origin, operand, stage);
  w->halo[operand] = (staged_rows){stage, {row * na_extent(&w->chunk, 1), row, token}};
}

// The tiles of a block, axis by axis.
typedef struct tile_grid {
  na_box block;
  int count[3];
  span *spans[3];
} tile_grid;

static void find_spans(const worker *w, tile_grid *grid) {
  const bool keys_own = na_keys_own(w->pass->kind);
  span *next = (span *)(w->scratch + w->plan->scratch.spans);
  NA_EACH_AXIS (a) {
    const int size = w->plan->tiling.tile[a], last = grid->block.end[a] - 1;
    grid->spans[a] = next;
    for (int origin = grid->block.first[a]; origin <= last; origin += size, next++) {
      for (int lane = 0; lane < LANES; lane++) {
        const int owner = na_min(origin + w->plan->lane_position[a][lane], last);
        const na_range reach = na_reach(w->pass, keys_own, w->sweep.dense, &w->frame, a, owner);
        next->first[lane] = reach.first;
        next->end[lane] = reach.end;
      }
    }
    grid->count[a] = (int)(next - grid->spans[a]);
  }
}

static void visit_tiles(worker *w, const tile_grid *grid, bool first_sweep, bool last_sweep,
                        piece_function *visit) {
  const na_cpu_plan *plan = w->plan;
  vec *states = (vec *)(w->scratch + plan->scratch.states);
  ivec positions[3];
  NA_EACH_AXIS (a) {
    for (int lane = 0; lane < LANES; lane++) positions[a][lane] = plan->lane_position[a][lane];
  }
  const na_box all = {{0, 0, 0}, {grid->count[0], grid->count[1], grid->count[2]}};
  EACH_ROW (all, z, y) {
    for (int x = 0; x < all.end[2]; x++) {
      const int index[3] = {z, y, x};
      tile t;
      t.is_owner = ~(ivec){0};
      NA_EACH_AXIS (a) {
        t.origin[a] = grid->block.first[a] + index[a] * plan->tiling.tile[a];
        t.spans[a] = grid->spans[a] + index[a];
        t.is_owner &= (ivec)(positions[a] < grid->block.end[a] - t.origin[a]);
      }
      const na_box halo = reach_of_lanes(&t, 0, LANES - 1);
      t.piece = na_intersect(&halo, &w->chunk);
      if (na_is_empty(&t.piece)) continue;
      t.tokens = na_volume(&t.piece);
      t.is_first = first_sweep;
      NA_EACH_AXIS (a) t.is_first &= t.piece.first[a] == halo.first[a];
      t.is_last = last_sweep && na_is_last_chunk(&halo, &t.piece);
      // Tiles of one piece share a state, which so stays in the nearest cache.
      t.state = states +
                (t.is_first && t.is_last ? 0 : 1 + index_in(&all, z, y, x)) * plan->state_vectors;
      visit(w, &t);
    }
  }
}

// With `unless_single`, does nothing for a block whose whole halo is one chunk.
static void walk_halo(worker *w, const na_box *block, piece_function *visit, bool unless_single) {
  const na_pass *pass = w->pass;
  const bool keys_own = na_keys_own(pass->kind);
  const int sweeps = na_sweep_count(pass, keys_own);
  const int operands =
      pass->kind == NA_MIX && !pass->out[0].data ? 0 : na_halo_operands(pass->kind);
  tile_grid grid = {.block = *block};
  for (int index = 0; index < sweeps; index++) {
    w->sweep = na_sweep_at(pass, keys_own, w->frame.head, index);
    const int *shape = w->plan->tiling.chunk[w->sweep.dense];
    const na_box halo = na_halo_of(pass, keys_own, w->sweep.dense, &w->frame, block);
    w->chunk = na_first_chunk(&halo, shape);
    if (unless_single && sweeps == 1 && na_is_last_chunk(&halo, &w->chunk)) return;
    find_spans(w, &grid);
    do {
      for (int operand = 0; operand < operands; operand++) stage_chunk(w, operand);
      visit_tiles(w, &grid, index == 0, index == sweeps - 1, visit);
    } while (na_next_chunk(&halo, shape, &w->chunk));
  }
}

// Residues change fastest, since those of one block share cache lines.
static na_box locate_step(worker *w, int64_t step) {
  int index[3];
  for (int a = 2; a >= 0; a--) {
    w->frame.residue[a] = (int)(step % w->pass->residues[a]);
    step /= w->pass->residues[a];
  }
  for (int a = 2; a >= 0; a--) {
    index[a] = (int)(step % w->plan->tiling.blocks[a]);
    step /= w->plan->tiling.blocks[a];
  }
  w->frame.batch = (int)step;
  return na_block_at(w->pass, &w->plan->tiling, &w->frame, index);
}

static void run(const na_cpu_plan *plan, char *scratch, int64_t first_task, int64_t end_task) {
  static piece_function *const pieces[NA_KINDS] = {[NA_DOTS] = dots_piece,
                                                   [NA_MIX] = mix_piece,
                                                   [NA_MIX_KEYS] = mix_piece,
                                                   [NA_ATTEND] = attend_piece,
                                                   [NA_ATTEND_DQ] = query_gradient_piece,
                                                   [NA_ATTEND_DKV] = key_gradient_piece};
  const na_pass *pass = &plan->pass;
  worker w = {.plan = plan, .pass = pass, .scratch = scratch, .bias_head = -1};
  w.bias.cells = (vec *)(scratch + plan->scratch.tables[0]);
  w.bias_sums.cells = (vec *)(scratch + plan->scratch.tables[1]);
  for (int64_t task = first_task; task < end_task; task++) {
    w.frame.head = (int)(task % pass->heads);
    if (pass->sums_bias) {
      w.partial_bias_sums = (real *)pass->bias_sums + task * pass->bias_entries;
      memset(w.partial_bias_sums, 0, (size_t)pass->bias_entries * sizeof(real));
    }
    const int64_t end = na_share(plan->steps, plan->parts, task / pass->heads + 1);
    for (int64_t step = na_share(plan->steps, plan->parts, task / pass->heads); step < end;
         step++) {
      const na_box block = locate_step(&w, step);
      if (na_is_empty(&block)) continue;
      if (pass->kind == NA_ATTEND_DQ) walk_halo(&w, &block, delta_piece, true);
      walk_halo(&w, &block, pieces[pass->kind], false);
    }
    flush_bias_sums(&w);
  }
}

static double peak_loop(int64_t iterations) {
  enum { CHAINS = REGISTERS - 4 < 16 ? REGISTERS - 4 : 16 };
  volatile real opaque = (real)0.5;
  const vec half = vec_splat(opaque);
  vec sums[CHAINS];
  UNROLL
  for (int i = 0; i < CHAINS; i++) sums[i] = vec_splat((real)i);
  for (int64_t n = 0; n < iterations; n++) {
    UNROLL
    for (int i = 0; i < CHAINS; i++) sums[i] = vec_fma(sums[i], half, half);
  }
  UNROLL
  for (int i = 1; i < CHAINS; i++) sums[0] += sums[i];
  volatile vec kept = sums[0];
  (void)kept;
  return 2.0 * CHAINS * LANES * (double)iterations;
}

const na_cpu_kernels JOIN(JOIN(na_kernels_, NA_ISA), JOIN(_, NA_REAL_BYTES)) = {LANES, run,
                                                                                peak_loop};
