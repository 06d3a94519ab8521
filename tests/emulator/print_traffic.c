// Prints the memory traffic of the CUDA kernels on an emulated SM 90, for the benchmark's
// small-window shapes at a reduced batch. These are counts, not timings.
//
// usage: print_traffic [--lines] [OPERATOR_PATTERN [DTYPE CASE_TEXT]]
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "emulator.h"
#include "trial.h"

static const struct {
  const char *dtype, *text;
} shapes[] = {{"bf16", "size=56x56 kernel=7 heads=2 dim=32"},
              {"bf16", "size=56x56 kernel=7 dilation=8 heads=2 dim=32"},
              {"bf16", "size=28x28 kernel=7 heads=4 dim=32 batch=2"},
              {"bf16", "size=14x14 kernel=7 heads=8 dim=32 batch=4"},
              {"bf16", "size=64x64 kernel=7 heads=2 dim=64"},
              {"bf16", "size=128x128 kernel=13 dim=32"},
              {"f32", "size=56x56 kernel=7 heads=2 dim=32"}};

static bool with_lines;

// Each input read once and each result written once.
static int64_t least_bytes(const trial *t) {
  int64_t bytes = 0;
  for (const operand *o = t->operands; o < t->operands + 2 * ROLES; o++) {
    bytes += o->count * dtype_size(o->dtype);
  }
  return bytes;
}

static void print_line(const emulator_traffic *t, int64_t least) {
  static const char *const kinds[] = {"global load", "global store", "shared load", "shared store"};
  const bool global = t->kind < SHARED_LOAD;
  printf("    %-28s %16s:%-4d %-12s %2d B %9lld requests %9lld %-10s %.3f\n", t->kernel,
         strrchr(t->file, '/') + 1, t->line, kinds[t->kind], t->size, (long long)t->requests,
         (long long)t->cost, global ? "sectors" : "wavefronts",
         global ? 32.0 * (double)t->cost / (double)least : (double)t->cost / (double)t->ideal);
}

static void print_row(const test_case *c, int op, int dtype, const backend *b) {
  trial t;
  nearattn_status status = open_trial(&t, c, op, dtype, b);
  emulator_start_counting();
  if (status == NEARATTN_OK) status = run_trial(&t);
  const emulator_traffic *lines;
  const int count = emulator_stop_counting(&lines);
  if (status != NEARATTN_OK) fprintf(stderr, "%s\n", nearattn_last_error()), exit(1);
  double sectors = 0, wavefronts = 0, ideal = 0;
  for (const emulator_traffic *line = lines; line < lines + count; line++) {
    *(line->kind < SHARED_LOAD ? &sectors : &wavefronts) += (double)line->cost;
    ideal += (double)line->ideal;
  }
  const double tiles = (double)(c->batch * c->heads * case_positions(c)) / 16;
  printf("  %-15s %17.2f %26.2f %25.0f\n", operator_names[op],
         32 * sectors / (double)least_bytes(&t), wavefronts / ideal, wavefronts / tiles);
  for (int i = 0; with_lines && i < count; i++) print_line(&lines[i], least_bytes(&t));
  close_trial(&t);
}

static void print_shape(const char *operators, const char *dtype, const char *text,
                        const backend *b) {
  test_case c;
  if (!parse_case(text, &c) || index_of(dtype_names, dtype) < 0) {
    fprintf(stderr, "cannot read the dtype '%s' or the case '%s'\n", dtype, text);
    exit(2);
  }
  printf("%s %s\n", dtype, text);
  for (int op = 0; op < OPERATORS; op++) {
    if (fnmatch(operators, operator_names[op], 0)) continue;
    print_row(&c, op, index_of(dtype_names, dtype), b);
  }
}

int main(int argc, char **argv) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  with_lines = argc > 1 && !strcmp(argv[1], "--lines");
  argc -= with_lines;
  argv += with_lines;
  setenv("NA_EMULATOR_DEVICES", "90", 0);
  const backend b = {.device = NEARATTN_CUDA(0)};
  const char *operators = argc > 1 ? argv[1] : "*";
  printf("%18s%s\n", "",
         "sectors / minimum   wavefronts / conflict-free   wavefronts / 16 queries");
  if (argc > 3) print_shape(operators, argv[2], argv[3], &b);
  for (int i = 0; argc <= 3 && i < COUNT(shapes); i++) {
    print_shape(operators, shapes[i].dtype, shapes[i].text, &b);
  }
  return 0;
}
