// What a thread knows of the tile at hand. A tile is four owners, 2 x 2 in 2D, so that its halo has
// few pairs outside the windows: 64 tokens for 49 slots.
#pragma once

#include "cpu/cpu.h"
#include "cpu/simd.h"

_Static_assert((int)QUAD == (int)NA_CPU_TILE_OWNERS, "a tile is a quad of lanes");

typedef lane_int quad __attribute__((vector_size(QUAD * sizeof(lane_int))));

// A tile on one axis. Owners past the end of the map repeat a real one, and are never stored.
typedef struct span {
  quad first, end;  // of the halo positions that each owner touches
  quad is_owner;
} span;

// Rows of reals for a chunk of halo. Position p is at first + (p - chunk.first) . pitch.
typedef struct halo_rows {
  const real *first;
  int64_t pitch[3];
  uint32_t listed_shape;  // of the piece whose offsets are listed in scratch
} halo_rows;

// One quad of reals for each offset in `box`, from a tile's first owner to a halo token.
typedef struct offset_table {
  na_box box;
  real *cells;
} offset_table;

enum { OWNER = 0, OUT = 2, HALO = 4, KEY_GRADIENT = 6, WEIGHTS = 8, LSE, D_LSE, DELTA, TILE_VIEWS };

// A tensor as tiles see it.
typedef struct tile_view {
  const na_view *view;
  int64_t owners[QUAD];  // bytes from the tile's first
  char *origin;          // of the frame
  uintptr_t ahead;       // like `origin`, but leading to the same place in the next block
} tile_view;

typedef struct worker {
  const na_cpu_plan *plan;
  const na_pass *pass;
  char *scratch;
  tile_view views[TILE_VIEWS];
  na_frame frame;
  na_sweep sweep;
  na_box chunk;
  halo_rows halo[2];
  offset_table bias, bias_sums;
  int bias_head;     // that `bias` was filled for
  int summed_tiles;  // in `bias_sums`
  real *partial_bias_sums;
} worker;

// A piece is what a chunk holds of a tile's halo. Its pairs are an array [token][owner], row-major
// with lines padded to whole vectors.
typedef struct tile {
  int origin[3];
  const span *spans[3];
  quad is_owner;
  na_box piece;
  int extent[3], line, vectors;  // the piece's; its padded line, in tokens; its pairs
  bool is_first, is_last;        // among the tile's pieces
  vec *state;                    // NA_CPU_STATISTICS vectors, then what the kind of pass keeps
} tile;

// NOLINTBEGIN(bugprone-macro-parentheses): they declare their arguments
#define EACH_ROW(box, z, y)                           \
  for (int z = (box).first[0]; z < (box).end[0]; z++) \
    for (int y = (box).first[1]; y < (box).end[1]; y++)
#define EACH_OWNER(o) \
  UNROLL              \
  for (int o = 0; o < QUAD; o++)
// NOLINTEND(bugprone-macro-parentheses)

ALWAYS_INLINE int index_in(const na_box *box, int z, int y, int x) {
  return ((z - box->first[0]) * na_extent(box, 1) + y - box->first[1]) * na_extent(box, 2) + x -
         box->first[2];
}

ALWAYS_INLINE ivec repeat_quad(const quad *lanes) { return (ivec)vec_repeat_quad(lanes); }

ALWAYS_INLINE vec *pairs_of(const worker *w, int index) {
  return (vec *)(w->scratch + w->plan->scratch.pairs[index]);
}

// The vectors that one operand of a tile takes.
ALWAYS_INLINE int operand_vectors(const worker *w, int operand) {
  return (int)((unsigned)w->plan->padded_dim[operand] / GROUP);
}

ALWAYS_INLINE void owner_rows(const worker *w, const tile *t, int which, char *rows[QUAD]) {
  const tile_view *view = &w->views[which];
  char *first = view->origin + na_offset(view->view, t->origin);
  EACH_OWNER (o) rows[o] = first + (view->owners[o] & t->is_owner[o]);
}

ALWAYS_INLINE void prefetch_tile(const tile_view *view, uintptr_t first, int64_t bytes,
                                 bool is_next) {
  enum { CACHE_LINE = 64, MOST_BYTES = 1024 };
  const int64_t least = (first | (uintptr_t)bytes) % CACHE_LINE ? 1 - CACHE_LINE : 0;
  for (int64_t byte = na_min64(bytes, MOST_BYTES) - 1; byte >= least; byte -= CACHE_LINE) {
    EACH_OWNER (o) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the rows may not exist
      const void *line = (const void *)(first + (uintptr_t)(view->owners[o] + na_max64(byte, 0)));
      if (is_next) {
        __builtin_prefetch(line, 0, 3);
      } else {
        __builtin_prefetch(line, 0, 2);
      }
    }
  }
}

// Tiles walk many short, strided runs, which the hardware's prefetchers do not foresee. So each use
// of a tensor asks for the rows at the same place in the next block, and for the next tile's own.
ALWAYS_INLINE void prefetch_rows(const worker *w, const tile *t, int which, int64_t bytes) {
  if (!t->is_first) return;
  const tile_view *view = &w->views[which];
  const uintptr_t offset = (uintptr_t)na_offset(view->view, t->origin);
  prefetch_tile(view, view->ahead + offset, bytes, false);
  if (which >= HALO) return;
  const uintptr_t step = (uintptr_t)(w->plan->tiling.tile[2] * view->view->axis[2]);
  prefetch_tile(view, (uintptr_t)view->origin + offset + step, bytes, true);
}
