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
    for (int x = 0; x < na_extent(&chunk, 2); x++, to += padded_dim) {
      load_row(dtype, to, from + x * step, dim, stride);
    }
  }
}

static void stage_chunk(worker *w, int operand) {
  const na_pass *pass = w->pass;
  const na_view *view =
      &pass->halo[na_halo_index(na_keys_own(pass->kind), w->sweep.dense) + operand];
  const char *origin = na_origin(view, &w->frame, w->sweep.head);
  const int64_t size = sizeof(real), *axis = view->axis;
  if (w->plan->reads_in_place) {
    const real *first = (const real *)(origin + na_offset(view, w->chunk.first));
    w->halo[operand] = (halo_rows){first, {axis[0] / size, axis[1] / size, axis[2] / size}, 0};
    return;
  }
  real *stage = (real *)(w->scratch + w->plan->scratch.stage[operand]);
  const int64_t token = w->plan->padded_dim[operand], row = token * na_extent(&w->chunk, 2);
  WITH_DTYPE(pass->dtype, copy_chunk, w, view, origin, operand, stage);
  w->halo[operand] = (halo_rows){stage, {row * na_extent(&w->chunk, 1), row, token}, 0};
}

// The tiles of a block, axis by axis.
typedef struct tile_grid {
  na_box block;
  int count[3];
  span *spans[3];
} tile_grid;

ALWAYS_INLINE void find_spans_as(bool keys_own, bool dense, const worker *w, tile_grid *grid) {
  span *restrict next = (span *)(w->scratch + w->plan->scratch.spans);
  NA_EACH_AXIS (a) {
    const int size = w->plan->tiling.tile[a], last = grid->block.end[a] - 1;
    grid->spans[a] = next;
    for (int origin = grid->block.first[a]; origin <= last; origin += size, next++) {
      EACH_OWNER (o) {
        const int owner = origin + w->plan->owner_position[a][o];
        const na_range reach =
            na_reach(w->pass, keys_own, dense, &w->frame, a, na_min(owner, last));
        next->first[o] = reach.first;
        next->end[o] = reach.end;
        next->is_owner[o] = -(owner <= last);
      }
    }
    grid->count[a] = (int)(next - grid->spans[a]);
  }
}

static void find_spans(const worker *w, tile_grid *grid) {
  const bool keys_own = na_keys_own(w->pass->kind);
  if (w->sweep.dense) {
    find_spans_as(keys_own, true, w, grid);
  } else if (keys_own) {
    find_spans_as(true, false, w, grid);
  } else {
    find_spans_as(false, false, w, grid);
  }
}

// Whether a piece is the first and the last of its tile, as far as the axes so far say.
typedef struct piece_ends {
  bool first, last;
} piece_ends;

// Moves `t` to tile `index` of an axis. False when the chunk holds nothing of its halo.
ALWAYS_INLINE bool move_tile(const worker *w, const tile_grid *grid, int axis, int index, tile *t,
                             piece_ends *ends) {
  const span *owners = t->spans[axis] = grid->spans[axis] + index;
  const int first = (int)owners->first[0], end = (int)owners->end[QUAD - 1];
  t->origin[axis] = grid->block.first[axis] + index * w->plan->tiling.tile[axis];
  t->piece.first[axis] = na_max(first, w->chunk.first[axis]);
  t->piece.end[axis] = na_min(end, w->chunk.end[axis]);
  t->extent[axis] = na_extent(&t->piece, axis);
  ends[1] = (piece_ends){ends->first && t->piece.first[axis] == first,
                         ends->last && t->piece.end[axis] == end};
  return t->extent[axis] > 0;
}

static void visit_tiles(worker *w, const tile_grid *grid, piece_ends sweep, piece_function *visit) {
  vec *states = (vec *)(w->scratch + w->plan->scratch.states);
  piece_ends ends[4] = {sweep};
  tile t;
  for (int z = 0; z < grid->count[0]; z++) {
    if (!move_tile(w, grid, 0, z, &t, ends)) continue;
    for (int y = 0; y < grid->count[1]; y++) {
      if (!move_tile(w, grid, 1, y, &t, ends + 1)) continue;
      for (int x = 0; x < grid->count[2]; x++) {
        if (!move_tile(w, grid, 2, x, &t, ends + 2)) continue;
        t.is_owner = t.spans[0]->is_owner & t.spans[1]->is_owner & t.spans[2]->is_owner;
        t.line = (t.extent[2] + GROUP - 1) & -GROUP;
        t.vectors = t.extent[0] * t.extent[1] * (t.line / GROUP);
        t.is_first = ends[3].first;
        t.is_last = ends[3].last;
        // Tiles of one piece share a state, which so stays in the nearest cache.
        const int index =
            t.is_first && t.is_last ? 0 : 1 + (z * grid->count[1] + y) * grid->count[2] + x;
        t.state = states + index * w->plan->state_vectors;
        visit(w, &t);
      }
    }
  }
}

static void stage(worker *w) {
  const na_pass *pass = w->pass;
  if (pass->kind == NA_MIX && !pass->out[0].data) return;
  for (int operand = 0; operand < na_halo_operands(pass->kind); operand++) stage_chunk(w, operand);
  if (pass->kind == NA_ATTEND_DKV) stage_query_statistics(w);
  if (pass->kind == NA_MIX_KEYS) stage_query_terms(w);
}

static void walk_halo(worker *w, const na_box *block, piece_function *visit) {
  const na_pass *pass = w->pass;
  const bool keys_own = na_keys_own(pass->kind);
  const int sweeps = na_sweep_count(pass, keys_own);
  const bool finds_delta = visit == delta_piece,
             scatters = w->plan->gives_key_gradients && !finds_delta;
  tile_grid grid = {.block = *block};
  for (int index = 0; index < sweeps; index++) {
    w->sweep = na_sweep_at(pass, keys_own, w->frame.head, index);
    w->views[WEIGHTS].origin = na_origin(&pass->weights, &w->frame, w->sweep.query_head);
    const int *shape = w->plan->tiling.chunk[w->sweep.dense];
    const na_box halo = na_halo_of(pass, keys_own, w->sweep.dense, &w->frame, block);
    w->chunk = na_first_chunk(&halo, shape);
    if (finds_delta && sweeps == 1 && na_is_last_chunk(&halo, &w->chunk)) return;
    find_spans(w, &grid);
    do {
      stage(w);
      if (scatters) clear_key_sums(w);
      visit_tiles(w, &grid, (piece_ends){index == 0, index == sweeps - 1}, visit);
      if (scatters) flush_key_sums(w, block);
    } while (na_next_chunk(&halo, shape, &w->chunk));
  }
}

typedef struct located_block {
  na_frame frame;
  na_box owners;
} located_block;

// Residues change fastest, since those of one block share cache lines.
static located_block locate(const na_cpu_plan *plan, int64_t task, int64_t step) {
  located_block block = {.frame.head = (int)(task % plan->pass.heads)};
  int index[3];
  for (int a = 2; a >= 0; a--) {
    block.frame.residue[a] = (int)(step % plan->pass.residues[a]);
    step /= plan->pass.residues[a];
  }
  for (int a = 2; a >= 0; a--) {
    const int blocks = na_cpu_blocks(plan, a);
    index[a] = (int)(step % blocks) * plan->colours[a] + plan->colour[a];
    step /= blocks;
  }
  block.frame.batch = (int)step;
  block.owners = na_block_at(&plan->pass, &plan->tiling, &block.frame, index);
  return block;
}

static void set_views(worker *w) {
  const na_pass *pass = w->pass;
  const na_view *views[TILE_VIEWS] = {pass->owner,
                                      pass->owner + 1,
                                      pass->out,
                                      pass->out + 1,
                                      pass->halo,
                                      pass->halo + 1,
                                      w->plan->key_gradients,
                                      w->plan->key_gradients + 1,
                                      &pass->weights,
                                      &pass->lse,
                                      &pass->d_lse,
                                      &pass->delta};
  for (int i = 0; i < TILE_VIEWS; i++) {
    w->views[i].view = views[i];
    for (int o = 0; views[i]->data && o < QUAD; o++) {
      NA_EACH_AXIS (a) w->views[i].owners[o] += w->plan->owner_position[a][o] * views[i]->axis[a];
    }
  }
}

// The halo's rows are prefetched from its far corner, since the near ones were another block's.
static void enter_block(worker *w, const located_block *block, const located_block *next) {
  const na_pass *pass = w->pass;
  const bool keys_own = na_keys_own(pass->kind);
  w->frame = block->frame;
  if (na_is_empty(&next->owners)) next = block;
  const int halo_head = na_sweep_at(pass, keys_own, next->frame.head, 0).head;
  const na_box halo = na_halo_of(pass, keys_own, false, &next->frame, &next->owners);
  int moves[2][3];
  NA_EACH_AXIS (a) {
    moves[0][a] = next->owners.first[a] - block->owners.first[a];
    moves[1][a] = moves[0][a] + halo.end[a] - next->owners.end[a];
  }
  for (int i = 0; i < TILE_VIEWS; i++) {
    tile_view *view = &w->views[i];
    if (!view->view->data) continue;
    const bool in_halo = i >= HALO && (i < WEIGHTS || keys_own);
    view->origin = na_origin(view->view, &block->frame, block->frame.head);
    view->ahead = (uintptr_t)na_address(view->view, &next->frame,
                                        in_halo ? halo_head : next->frame.head, moves[in_halo]);
  }
}

static int64_t first_step(const na_cpu_plan *plan, int64_t task) {
  return na_share(plan->steps, plan->parts, task / plan->pass.heads);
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
  w.bias.cells = (real *)(scratch + plan->scratch.tables[0]);
  w.bias_sums.cells = (real *)(scratch + plan->scratch.tables[1]);
  set_views(&w);
  const bool is_first_colour = !(plan->colour[0] | plan->colour[1] | plan->colour[2]);
  for (int64_t task = first_task; task < end_task; task++) {
    if (pass->sums_bias) {
      w.partial_bias_sums = (real *)pass->bias_sums + task * pass->bias_entries;
      if (is_first_colour)
        memset(w.partial_bias_sums, 0, (size_t)pass->bias_entries * sizeof(real));
    }
    const int64_t end = first_step(plan, task + pass->heads);
    for (int64_t step = first_step(plan, task); step < end; step++) {
      const located_block block = locate(plan, task, step);
      const located_block next = step + 1 < end
                                     ? locate(plan, task, step + 1)
                                     : locate(plan, task + 1, first_step(plan, task + 1));
      if (na_is_empty(&block.owners)) continue;
      enter_block(&w, &block, &next);
      if (pass->kind == NA_ATTEND_DQ) walk_halo(&w, &block.owners, delta_piece);
      walk_halo(&w, &block.owners, pieces[pass->kind]);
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
