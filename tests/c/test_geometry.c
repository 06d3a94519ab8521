// src/tiled against the definition, for every small window.
#include "suite.h"
#include "tiled/plan.h"

#define LONGEST 31
#define LARGEST_KERNEL 13

static bool contains(const na_box *outer, const na_box *inner) {
  bool inside = true;
  NA_EACH_AXIS (a) inside &= outer->first[a] <= inner->first[a] && inner->end[a] <= outer->end[a];
  return inside;
}

// A pass whose axis `a` is the 1D case `c`. The other axes have one token.
static na_pass pass_of(const test_case *c, int a, int kind) {
  na_pass pass = {.kind = kind};
  NA_EACH_AXIS (other) {
    pass.window[other] = na_make_window(1, 1, false);
    pass.residues[other] = pass.count[other] = 1;
  }
  pass.window[a] = na_make_window((int)c->kernel[0], (int)c->stride[0], c->causal[0]);
  pass.residues[a] = (int)(c->dilation[0] < c->size[0] ? c->dilation[0] : c->size[0]);
  pass.count[a] = (int)c->size[0] / pass.residues[a];
  pass.longer[a] = (int)c->size[0] % pass.residues[a];
  return pass;
}

static void for_every_axis(void (*check)(const test_case *c)) {
  test_case c = case_of("size=1 kernel=1");
  for (c.causal[0] = 0; c.causal[0] < 2; c.causal[0]++) {
    for (c.kernel[0] = 1; c.kernel[0] <= LARGEST_KERNEL; c.kernel[0]++) {
      for (c.stride[0] = 1; c.stride[0] <= c.kernel[0]; c.stride[0]++) {
        for (c.dilation[0] = 1; c.dilation[0] <= 4; c.dilation[0]++) {
          c.size[0] = c.causal[0] ? 1 : c.kernel[0] * c.dilation[0];
          for (; c.size[0] <= LONGEST * c.dilation[0]; c.size[0]++) check(&c);
        }
      }
    }
  }
}

static void expect(const test_case *c, bool holds, const char *what, int position) {
  if (holds) return;
  char text[CASE_TEXT_SIZE];
  format_case(c, text);
  fail_msg("%s of %d is wrong in '%s'", what, position, text);
}

// Bit h of touches[keys_own][owner] says that the owner touches halo position h.
static void relate(const test_case *c, const na_pass *pass, int a, const na_frame *frame,
                   uint32_t touches[2][LONGEST]) {
  const int n = na_owner_count(pass, frame, a), d = (int)c->dilation[0], g = frame->residue[a];
  expect(c, g + d * (n - 1) < c->size[0] && g + d * n >= c->size[0], "the count", g);
  for (int query = 0; query < n; query++) {
    const int start = na_window_start(&pass->window[a], n, query);
    for (int j = 0; j < c->kernel[0]; j++) {
      const axis_slot slot = reference_slot(c, 0, g + d * query, j);
      if (slot.empty) continue;
      expect(c, slot.key == g + d * (start + j), "the window's start", query);
      touches[0][query] |= 1u << (start + j);
      touches[1][start + j] |= 1u << query;
    }
  }
}

// A run of one owner has that owner's own range as its halo.
static void check_halos(const test_case *c) {
  const int a = (int)c->size[0] % 3;
  const na_pass pass = pass_of(c, a, NA_DOTS);
  for (na_frame frame = {0}; frame.residue[a] < pass.residues[a]; frame.residue[a]++) {
    uint32_t touches[2][LONGEST] = {{0}};
    relate(c, &pass, a, &frame, touches);
    const int n = na_owner_count(&pass, &frame, a);
    for (int i = 0; i < 2 * n; i++) {
      const bool keys_own = i % 2;
      na_box owners = {{0, 0, 0}, {1, 1, 1}};
      uint32_t touched = 0;
      for (owners.first[a] = owners.end[a] = i / 2; owners.end[a] < n;) {
        touched |= touches[keys_own][owners.end[a]++];
        const na_box halo = na_halo_of(&pass, keys_own, false, &frame, &owners);
        expect(c, touched == (1u << halo.end[a]) - (1u << halo.first[a]),
               keys_own ? "the halo of the keys" : "the halo of the queries", i / 2);
      }
    }
  }
}

static void a_halo_is_exactly_what_its_owners_touch(void **state) {
  (void)state;
  for_every_axis(check_halos);
}

static void check_blocks(const test_case *c, const na_pass *pass, int a, const na_tiling *tiling) {
  for (na_frame frame = {0}; frame.residue[a] < pass->residues[a]; frame.residue[a]++) {
    int covered = 0;
    for (int index[3] = {0}; index[a] < tiling->blocks[a]; index[a]++) {
      const na_box block = na_block_at(pass, tiling, &frame, index);
      if (na_is_empty(&block)) continue;
      expect(c, block.first[a] == covered && covered % tiling->tile[a] == 0, "the block", index[a]);
      covered = block.end[a];
      const na_box halo = na_halo_of(pass, na_keys_own(pass->kind), false, &frame, &block);
      expect(c, na_extent(&halo, a) <= na_widest_halo(pass, a, tiling->block[a]), "the widest halo",
             index[a]);
    }
    expect(c, covered == na_owner_count(pass, &frame, a), "the cover", frame.residue[a]);
  }
}

static void check_plans(const test_case *c) {
  const int a = (int)c->size[0] % 3;
  for (int keys_own = 0; keys_own < 2; keys_own++) {
    const na_pass pass = pass_of(c, a, keys_own ? NA_MIX_KEYS : NA_MIX);
    na_tiling tiling = {.tile = {1, 1, 1}};
    for (int owners = 1; owners <= 16; owners *= 2, na_grow(&pass, tiling.tile)) {
      expect(c, na_product(tiling.tile) == owners, "the tile", owners);
      int shape[3] = {tiling.tile[0], tiling.tile[1], tiling.tile[2]};
      for (int capacity = 1; capacity <= 27; capacity *= 3, na_grow(&pass, shape)) {
        na_set_block(&pass, shape, &tiling);
        expect(c, na_product(tiling.block) <= na_product(shape), "the block's size", owners);
        check_blocks(c, &pass, a, &tiling);
        int halo[3];
        NA_EACH_AXIS (b) halo[b] = na_widest_halo(&pass, b, tiling.block[b]);
        na_set_chunks(&pass, halo, capacity, &tiling);
        const int64_t tokens = na_product(tiling.chunk[0]);
        expect(c, tokens >= 1 && tokens <= capacity, "the chunk", capacity);
      }
    }
  }
}

static void blocks_cover_each_owner_once_and_chunks_fit(void **state) {
  (void)state;
  for_every_axis(check_plans);
}

// Blocks on a GPU are any number of tiles long.
static void check_widest_halos(const test_case *c) {
  for (int i = 0; i < 2 * LONGEST; i++) {
    const na_pass pass = pass_of(c, 2, i % 2 ? NA_MIX_KEYS : NA_MIX);
    const int owners = 1 + i / 2, blocks = (int)na_ceil_div(na_longest_count(&pass, 2), owners);
    const na_tiling tiling = {{1, 1, 1}, {1, 1, owners}, {1, 1, blocks}, {{0}}};
    check_blocks(c, &pass, 2, &tiling);
  }
}

static void no_halo_is_wider_than_the_widest(void **state) {
  (void)state;
  for_every_axis(check_widest_halos);
}

// A rounded reciprocal goes wrong first just below a multiple, and at large positions.
static void aligning_to_a_stride_is_exact(void **state) {
  (void)state;
  uint64_t seed = 1;
  for (int i = 0; i < 200000; i++) {
    const int64_t power = INT64_C(1) << random_in(&seed, 1, 29);
    const int stride =
        i < 5000 ? 1 + i : (int)random_in(&seed, power / 2, i % 2 ? power : power / 2 + 1);
    const na_window window = na_make_window(stride, stride, false);
    const int multiples[] = {stride, (int)random_in(&seed, 1, INT32_MAX / stride) * stride,
                             INT32_MAX / stride * stride};
    for (int m = 0; m < COUNT(multiples); m++) {
      assert_int_equal(na_align_to_stride(&window, multiples[m]), multiples[m]);
      assert_int_equal(na_align_to_stride(&window, multiples[m] - 1), multiples[m] - stride);
    }
  }
}

static void chunks_cover_a_box_once(void **state) {
  (void)state;
  for (int code = 0; code < 1 << 12; code++) {
    na_box whole;
    int shape[3], visits[4][4][4] = {{{0}}}, total = 0;
    NA_EACH_AXIS (a) {
      whole.first[a] = 3 * a - 2;
      whole.end[a] = whole.first[a] + 1 + (code >> 4 * a & 3);
      shape[a] = 1 + (code >> (4 * a + 2) & 3);
    }
    na_box chunk = na_first_chunk(&whole, shape);
    do {
      assert_true(contains(&whole, &chunk) && !na_is_empty(&chunk));
      NA_EACH_AXIS (a) assert_true(na_extent(&chunk, a) <= shape[a]);
      for (int i = 0; i < na_volume(&chunk); i++) {
        int at[3];
        for (int a = 0, rest = i; a < 3; rest /= na_extent(&chunk, a++)) {
          at[a] = chunk.first[a] - whole.first[a] + rest % na_extent(&chunk, a);
        }
        assert_int_equal(visits[at[0]][at[1]][at[2]]++, 0);
      }
      total += na_volume(&chunk);
      assert_int_equal(na_is_last_chunk(&whole, &chunk), total == na_volume(&whole));
    } while (na_next_chunk(&whole, shape, &chunk));
    assert_int_equal(total, na_volume(&whole));
  }
}

// The first key of each query, so that the reference is tested too.
static void the_reference_gives_known_windows(void **state) {
  (void)state;
  static const struct {
    const char *text;
    int first_keys[8];
  } known[] = {{"size=8 kernel=3", {0, 0, 1, 2, 3, 4, 5, 5}},
               {"size=8 kernel=4", {0, 0, 0, 1, 2, 3, 4, 4}},
               {"size=8 kernel=3 dilation=2", {0, 1, 0, 1, 2, 3, 2, 3}},
               {"size=8 kernel=4 stride=4", {0, 0, 0, 0, 4, 4, 4, 4}},
               {"size=8 kernel=3 causal=1", {0, 0, 0, 1, 2, 3, 4, 5}}};
  for (int i = 0; i < COUNT(known); i++) {
    const test_case c = case_of(known[i].text);
    for (int query = 0; query < 8; query++) {
      assert_int_equal(reference_slot(&c, 0, query, 0).key, known[i].first_keys[query]);
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(the_reference_gives_known_windows),
                                     cmocka_unit_test(a_halo_is_exactly_what_its_owners_touch),
                                     cmocka_unit_test(blocks_cover_each_owner_once_and_chunks_fit),
                                     cmocka_unit_test(no_halo_is_wider_than_the_widest),
                                     cmocka_unit_test(aligning_to_a_stride_is_exact),
                                     cmocka_unit_test(chunks_cover_a_box_once)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
