// The case list and some random cases on one back end, or on every instruction set of this CPU.
//
// usage: test_cases cpu|cuda
#include "suite.h"

static backend backends[MAX_BACKENDS];
static int backend_count;

static void run_everywhere(const test_case *c, int op, int dtype) {
  for (const backend *b = backends; b < backends + backend_count; b++) {
    select_backend(b);
    assert_passes(c, op, dtype, b);
  }
}

// A large case gives each operator one dtype. On the emulator it also takes one tier, and only QK
// if it has very many blocks. `run_cases` runs every combination.
static void listed_case(void **state) {
  const named_case *entry = *state;
  const test_case c = case_of(entry->text);
  const bool large = !strncmp(entry->name, "large-", 6);
  for (int op = 0; op < OPERATORS; op++) {
    const int turn = op + (int)(entry - case_list);
    const backend *tier = &backends[turn % backend_count];
    if (large && tier->emulated) {
      if (op == NEARATTN_QK || c.batch * c.heads < 10000)
        assert_passes(&c, op, turn % DTYPES, tier);
    } else if (large) {
      run_everywhere(&c, op, turn % DTYPES);
    } else {
      for (int dtype = 0; dtype < DTYPES; dtype++) run_everywhere(&c, op, dtype);
    }
  }
}

static void random_cases(void **state) {
  (void)state;
  uint64_t seed = 2;
  const bool slow = backends->emulated;
  for (int i = 0; i < OPERATORS * DTYPES * (slow ? 4 : 40); i++) {
    const test_case c = random_case(&seed, slow ? 40000 : 300000);
    run_everywhere(&c, i % OPERATORS, i / OPERATORS % DTYPES);
  }
}

static void results_do_not_depend_on_the_run_or_the_threads(void **state) {
  (void)state;
  const bool cpu = backends->device == NEARATTN_CPU;
  test_case c = case_of(cpu ? "size=33x40 kernel=5 batch=2 heads=4 kv_heads=2 tokens=3"
                            : "size=9x58 kernel=3 batch=2 tokens=3");
  for (const backend *b = backends; b < backends + backend_count; b++) {
    select_backend(b);
    for (int op = 0; op < OPERATORS; op++) {
      const int dtype = b == backends || op % 2 ? NEARATTN_FLOAT32 : NEARATTN_BFLOAT16;
      c.threads = 1;
      const uint64_t first = assert_passes(&c, op, dtype, b);
      for (c.threads = cpu ? 2 : 7; c.threads <= 7; c.threads += 5) {
        assert_int_equal(assert_passes(&c, op, dtype, b), first);
      }
    }
  }
}

int main(int argc, char **argv) {
  const bool cuda = argc > 1 && !strcmp(argv[1], "cuda");
  backend_count = cuda ? list_cuda_backends(backends) : list_cpu_backends(backends);
  if (!backend_count) return print_error("no back end: %s\n", nearattn_last_error()), 1;
  for (int i = 0; i < backend_count; i++) print_message("on %s\n", backends[i].name);

  struct CMUnitTest tests[case_count + 2];
  for (int i = 0; i < case_count; i++) {
    tests[i] =
        (struct CMUnitTest){case_list[i].name, listed_case, NULL, NULL, (void *)&case_list[i]};
  }
  tests[case_count] = (struct CMUnitTest)cmocka_unit_test(random_cases);
  tests[case_count + 1] =
      (struct CMUnitTest)cmocka_unit_test(results_do_not_depend_on_the_run_or_the_threads);
  return cmocka_run_group_tests(tests, NULL, NULL);
}
