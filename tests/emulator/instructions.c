// Instructions that a whole warp executes, and conversions, as the PTX ISA defines them.
#include <string.h>

#include "internal.h"
#include "numbers.h"

static float widened[2][1 << 16];  // [bf16][bits]

static int dtype_of(bool bf16) { return bf16 ? NEARATTN_BFLOAT16 : NEARATTN_FLOAT16; }

__attribute__((constructor)) static void fill_widened(void) {
  for (int i = 0; i < 2 << 16; i++) {
    const uint16_t bits = (uint16_t)i;
    widened[i >> 16][bits] = (float)load_number(dtype_of(i >> 16), &bits);
  }
}

float emu_widen_f16(uint16_t bits) { return widened[0][bits]; }

uint16_t emu_narrow(float x, bool bf16) {
  uint16_t bits;
  store_number(dtype_of(bf16), &bits, x);
  return bits;
}

static void vote_any(void *const lanes[WARP]) {
  bool any = false;
  for (int lane = 0; lane < WARP; lane++) any |= *(bool *)lanes[lane];
  for (int lane = 0; lane < WARP; lane++) *(bool *)lanes[lane] = any;
}

bool emu_any(bool flag, emu_site site) {
  meet_warp(vote_any, &flag, site);
  return flag;
}

typedef struct shuffle {
  uint64_t given, taken;
  int source;
} shuffle;

static void shfl(void *const lanes[WARP]) {
  for (int lane = 0; lane < WARP; lane++) {
    shuffle *s = lanes[lane];
    s->taken = ((shuffle *)lanes[s->source])->given;
  }
}

uint64_t emu_shuffle(uint64_t value, int lane, emu_site site) {
  shuffle s = {value, 0, lane & (WARP - 1)};
  meet_warp(shfl, &s, site);
  return s.taken;
}

typedef struct matrix_load {
  uint16_t row[8];  // the one whose address this lane gives
  uint32_t *out;
  bool transpose;
} matrix_load;

// Lanes 8m to 8m + 7 give the rows of matrix m. Four consecutive lanes receive one row, two
// elements each, in register m; with .trans they receive one column.
static void ldmatrix(void *const lanes[WARP]) {
  for (int lane = 0; lane < WARP; lane++) {
    const matrix_load *load = lanes[lane];
    for (int m = 0; m < 4; m++) {
      uint32_t pair = 0;
      for (int i = 0; i < 2; i++) {
        const int along = lane % 4 * 2 + i, across = lane / 4;
        const matrix_load *giver = lanes[8 * m + (load->transpose ? along : across)];
        pair |= (uint32_t)giver->row[load->transpose ? across : along] << 16 * i;
      }
      load->out[m] = pair;
    }
  }
}

void emu_ldmatrix(uint32_t out[4], bool transpose, int shared, emu_site site) {
  matrix_load load = {{0}, out, transpose};
  memcpy(load.row, emu_load_shared(shared, sizeof load.row, site), sizeof load.row);
  meet_warp(ldmatrix, &load, site);
}

typedef struct fragments {
  float *c;
  const uint32_t *a, *b;
  int k;
  bool bf16;
} fragments;

// Elements are numbered from the low half of the first register.
static double element(const fragments *f, const uint32_t *registers, int i) {
  return widened[f->bf16][registers[i / 2] >> 16 * (i % 2) & 0xffff];
}

// The ISA leaves the rounding of sums open. Tensor cores cut off, which is the harsher choice.
static float toward_zero(double x) {
  uint64_t bits;
  memcpy(&bits, &x, sizeof bits);
  bits &= ~UINT64_C(0) << (52 - 23);
  memcpy(&x, &bits, sizeof x);
  return (float)x;
}

// The tables of "Matrix Fragments for mma.m16n8k16". Those for m16n8k8 are their first halves.
static void mma(void *const lanes[WARP]) {
  const int k = ((const fragments *)lanes[0])->k;
  double a[16][16], b[16][8], products[16][8] = {{0}};
  for (int lane = 0; lane < WARP; lane++) {
    const fragments *f = lanes[lane];
    const int group = lane >> 2, in_group = lane % 4;
    for (int i = 0; i < k / 2; i++) {
      const int row = i < 2 || (4 <= i && i < 6) ? group : group + 8;
      a[row][in_group * 2 + (i & 1) + (i < 4 ? 0 : 8)] = element(f, f->a, i);
    }
    for (int i = 0; i < k / 4; i++) {
      b[in_group * 2 + (i & 1) + (i < 2 ? 0 : 8)][group] = element(f, f->b, i);
    }
  }
  for (int row = 0; row < 16; row++) {
    for (int i = 0; i < k; i++) {
      for (int column = 0; column < 8; column++) products[row][column] += a[row][i] * b[i][column];
    }
  }
  for (int lane = 0; lane < WARP; lane++) {
    float *c = ((const fragments *)lanes[lane])->c;
    const int group = lane >> 2, in_group = lane % 4;
    for (int i = 0; i < 4; i++) {
      c[i] = toward_zero(c[i] + products[i < 2 ? group : group + 8][in_group * 2 + (i & 1)]);
    }
  }
}

void emu_mma(float c[4], const uint32_t *a, const uint32_t *b, int k, bool bf16, emu_site site) {
  if (counting) count_access(MMA, 0, 0, site);
  meet_warp(mma, &(fragments){c, a, b, k, bf16}, site);
}
