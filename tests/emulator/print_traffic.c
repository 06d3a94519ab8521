// Prints the memory traffic of the CUDA kernels on an emulated SM 90, for the benchmark's
// small-window shapes. These are counts, not timings. A smaller batch would change the plan, so
// each launch is the full one, of which a sample of blocks runs. A tile is 16 queries.
#include <fnmatch.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "emulator.h"
#include "trial.h"

static const char usage[] =
    "usage: print_traffic [--lines] [--blocks N] [OPERATOR_PATTERN [DTYPE CASE_TEXT]]\n";

static const struct {
  const char *dtype, *text;
} shapes[] = {{"bf16", "batch=128 heads=2 size=56x56 dim=32 kernel=7"},
              {"bf16", "batch=128 heads=2 size=56x56 dim=32 kernel=7 dilation=8"},
              {"bf16", "batch=128 heads=4 size=28x28 dim=32 kernel=7"},
              {"bf16", "batch=256 heads=8 size=14x14 dim=32 kernel=7"},
              {"bf16", "batch=64 heads=2 size=64x64 dim=64 kernel=7"},
              {"bf16", "batch=16 heads=8 size=128x128 dim=32 kernel=13"},
              {"f32", "batch=128 heads=2 size=56x56 dim=32 kernel=7"}};

static const backend device = {.device = NEARATTN_CUDA(0)};
static bool with_lines;
static int sampled_blocks = 24;

static void must(nearattn_status status) {
  if (status != NEARATTN_OK) fprintf(stderr, "%s\n", nearattn_last_error()), exit(1);
}

static void print_line(const emulator_traffic *t, double least_bytes) {
  static const char *const kinds[] = {"global load", "global store", "shared load", "shared store"};
  const bool global = t->kind < SHARED_LOAD;
  printf("      %16s:%-4d %-12s %2d B %9.0f requests %9.0f %-10s %.3f\n", strrchr(t->file, '/') + 1,
         t->line, kinds[t->kind], t->size, t->requests, t->cost, global ? "sectors" : "wavefronts",
         t->cost / (global ? least_bytes / 32 : t->ideal));
}

// Emulated memory is the host's. All of it is zero, since finite values all take the same path.
static void *allocate_zeros(size_t size) {
  uint64_t address = 0;
  DRIVER(cuMemAlloc_v2, (uint64_t *, size_t), &address, size);
  return memset((void *)(uintptr_t)address, 0, size);
}

static void print_kernel(const emulator_traffic *first, const emulator_traffic *end, double tiles) {
  double products = 0;
  for (const emulator_traffic *t = first; t < end; t++) {
    if (t->kernel == first->kernel && t->kind == MMA) products += t->requests;
  }
  printf("    %s: %d warps, %d bytes shared, %.1f MMA per tile\n", first->kernel,
         first->threads / 32, first->shared_bytes, products / tiles);
}

static void print_row(test_case *c, int op, int dtype) {
  c->absent = op == NEARATTN_FUSED_BACKWARD ? 1 << LSE : 0;
  nearattn_call call = describe(c, op, dtype, device.device);
  must(nearattn_workspace_size(&call, &call.workspace_size));
  call.workspace = allocate_zeros(call.workspace_size + 1);
  // The floor moves each tensor once, leaves out lse and the bias, and has the fused backward read
  // the output.
  double least_bytes = 0;
  for (int index = 0; index < 2 * ROLES; index++) {
    nearattn_tensor *t = call_tensor(&call, index);
    if (!t->rank) continue;
    int64_t before, after;
    tensor_reach(t, &before, &after);
    t->data = allocate_zeros((size_t)(after * dtype_size(t->dtype)));
    if (index % ROLES == LSE || index % ROLES == RPB) continue;
    const int copies = op == NEARATTN_FUSED_BACKWARD && index == GRAD(OUTPUT) ? 2 : 1;
    least_bytes += (double)element_count(t) * dtype_size(t->dtype) * copies;
  }
  emulator_fail("cublasCreate_v2", 0, 1);  // its traffic is not ours to count
  emulator_start_counting(sampled_blocks);
  must(nearattn_run(&call));
  const emulator_traffic *lines;
  const int count = emulator_stop_counting(&lines);

  double sectors = 0, wavefronts = 0, ideal = 0;
  for (const emulator_traffic *line = lines; line < lines + count; line++) {
    *(line->kind < SHARED_LOAD ? &sectors : &wavefronts) += line->cost;
    ideal += line->ideal;
  }
  const double tiles = (double)(c->batch * c->heads * case_positions(c)) / 16;
  printf(
      "  %s: sectors %.2f of the floor's, wavefronts %.2f of conflict-free, floor %.0f bytes per "
      "tile\n",
      operator_names[op], 32 * sectors / least_bytes, wavefronts / ideal, least_bytes / tiles);
  for (int i = 0; i < count; i++) {
    if (!i || lines[i].kernel != lines[i - 1].kernel) print_kernel(lines + i, lines + count, tiles);
    if (with_lines && lines[i].kind != MMA) print_line(&lines[i], least_bytes);
  }

  DRIVER(cuMemFree_v2, (void *), call.workspace);
  for (int index = 0; index < 2 * ROLES; index++) {
    if (call_tensor(&call, index)->rank)
      DRIVER(cuMemFree_v2, (void *), call_tensor(&call, index)->data);
  }
}

static void print_shape(const char *operators, const char *dtype, const char *text) {
  test_case c;
  if (!parse_case(text, &c) || index_of(dtype_names, dtype) < 0) {
    fprintf(stderr, "cannot read the dtype '%s' or the case '%s'\n", dtype, text);
    exit(2);
  }
  printf("%s %s\n", dtype, text);
  for (int op = 0; op < OPERATORS; op++) {
    if (!fnmatch(operators, operator_names[op], 0)) print_row(&c, op, index_of(dtype_names, dtype));
  }
}

int main(int argc, char **argv) {
  static const struct option names[] = {{"lines", 0, NULL, 'l'}, {"blocks", 1, NULL, 'b'}, {0}};
  for (int option; (option = getopt_long(argc, argv, "", names, NULL)) != -1;) {
    if (option == 'b') sampled_blocks = (int)strtol(optarg, NULL, 10);
    with_lines |= option == 'l';
    if (option == '?' || sampled_blocks < 1) return fputs(usage, stderr), 2;
  }
  argc -= optind;
  argv += optind;
  if (argc == 2 || argc > 3) return fputs(usage, stderr), 2;
  setvbuf(stdout, NULL, _IOLBF, 0);
  setenv("NA_EMULATOR_DEVICES", "90", 0);
  enter_device(&device);
  if (argc == 3) print_shape(argv[0], argv[1], argv[2]);
  for (int i = 0; argc < 3 && i < COUNT(shapes); i++) {
    print_shape(argc ? argv[0] : "*", shapes[i].dtype, shapes[i].text);
  }
  return 0;
}
