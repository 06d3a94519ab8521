// Cuts a block into strips, for the chunk at hand.
#pragma once

#include "cpu/strip.h"

typedef void strip_function(worker *w, const strip *s);

static bool are_alike(const span *a, const span *b) {
  return !memcmp(a, b, 3 * sizeof(quad)) && a->extent == b->extent && a->is_first == b->is_first &&
         a->is_last == b->is_last;
}

ALWAYS_INLINE int tiles_in(const worker *w, const na_box *block, int axis) {
  return (na_extent(block, axis) - 1) / w->plan->tiling.tile[axis] + 1;
}

// Successive blocks often agree on an axis, and then keep its spans.
static void find_spans(worker *w, const na_box *block, int axis) {
  const int chunk_first = w->chunk.first[axis], chunk_end = w->chunk.end[axis];
  const int key[5] = {block->first[axis], na_owner_count(w->pass, &w->frame, axis), chunk_first,
                      chunk_end, w->sweep.dense};
  if (!memcmp(key, w->spanned[axis], sizeof key)) return;
  memcpy(w->spanned[axis], key, sizeof key);
  const int last = block->end[axis] - 1, tiles = tiles_in(w, block, axis);
  for (int index = tiles - 1; index >= 0; index--) {
    const int origin = block->first[axis] + index * w->plan->tiling.tile[axis];
    na_range reach[QUAD];
    span *tile = w->spans[axis] + index;
    EACH_OWNER (o) {
      const int owner = origin + w->plan->owner_position[axis][o];
      reach[o] = na_reach(w->pass, na_keys_own(w->pass->kind), w->sweep.dense, &w->frame, axis,
                          na_min(owner, last));
      tile->is_owner[o] = -(owner <= last);
    }
    const int first = na_max(reach[0].first, chunk_first),
              end = na_min(reach[QUAD - 1].end, chunk_end);
    EACH_OWNER (o) {
      tile->first[o] = reach[o].first - first;
      tile->end[o] = reach[o].end - first;
    }
    tile->start = first - chunk_first;
    tile->offset = first - origin;
    tile->extent = end - first;
    tile->is_first = first == reach[0].first;
    tile->is_last = end == reach[QUAD - 1].end;
    tile->alike = index + 1 < tiles && are_alike(tile, tile + 1)
                      ? (uint8_t)na_min(tile[1].alike + 1, w->plan->strip_tiles)
                      : 1;
  }
}

// Moves `s` to tile `index` of an axis. False when the chunk holds nothing of its halo.
ALWAYS_INLINE bool move_strip(const worker *w, const na_box *block, int axis, int index, strip *s) {
  s->spans[axis] = w->spans[axis] + index;
  s->origin[axis] = block->first[axis] + index * w->plan->tiling.tile[axis];
  s->extent[axis] = s->spans[axis]->extent;
  return s->extent[axis] > 0;
}

static void visit_strips(worker *w, const na_box *block, bool is_first_sweep, bool is_last_sweep,
                         strip_function *visit) {
  const na_cpu_plan *plan = w->plan;
  vec *states = (vec *)(w->scratch + plan->scratch.states);
  int count[3];
  NA_EACH_AXIS (a) {
    find_spans(w, block, a);
    count[a] = tiles_in(w, block, a);
  }
  const int padding = w->pass->kind == NA_DOTS ? 0 : GROUP - 1;
  strip s;
  for (int z = 0; z < count[0]; z++) {
    if (!move_strip(w, block, 0, z, &s)) continue;
    for (int y = 0; y < count[1]; y++) {
      if (!move_strip(w, block, 1, y, &s)) continue;
      s.folds = s.extent[1] > 2 && s.spans[1]->first[2] > 0 && s.spans[1]->end[1] < s.extent[1];
      for (int x = 0; x < count[2]; x += w->spans[2][x].alike) {
        if (!move_strip(w, block, 2, x, &s)) continue;
        s.tiles = s.spans[2]->alike;
        s.is_owner = s.spans[0]->is_owner & s.spans[1]->is_owner & s.spans[2]->is_owner;
        s.line = (s.extent[2] + padding) & ~padding;
        const int tokens = s.extent[0] * s.extent[1] * s.line;
        s.vectors = (tokens + GROUP - 1) / GROUP;
        s.pair_pitch = na_cpu_pair_vectors(tokens, LANES);
        s.is_first =
            is_first_sweep & s.spans[0]->is_first & s.spans[1]->is_first & s.spans[2]->is_first;
        s.is_last = is_last_sweep & s.spans[0]->is_last & s.spans[1]->is_last & s.spans[2]->is_last;
        // Strips of one piece share their states, which so stay in the nearest cache.
        const int index =
            s.is_first && s.is_last ? 0 : plan->strip_tiles + (z * count[1] + y) * count[2] + x;
        s.state = states + index * plan->state_vectors;
        visit(w, &s);
      }
    }
  }
}
