// The emulator itself: it must catch mistakes, hold launches to their limits, and count right.
#include <cuda.h>
#include <stdlib.h>

#include "emulator.h"
#include "faults.h"
#include "suite.h"

static const backend device = {.device = NEARATTN_CUDA(0)};
static buffer words;

static int set_up(void **state) {
  (void)state;
  setenv("NA_EMULATOR_DEVICES", "80", 1);
  words = poisoned_buffer(&device, FAULT_WORDS * sizeof(int));
  enter_device(&device);
  return 0;
}

static CUfunction function_of(const char *name) {
  static _Alignas(8) const uint32_t image = 0xba55ed50;
  CUmodule module;
  CUfunction function;
  assert_int_equal(cuModuleLoadData(&module, &image), CUDA_SUCCESS);
  assert_int_equal(cuModuleGetFunction(&function, module, name), CUDA_SUCCESS);
  return function;
}

static CUresult launch(CUfunction function, unsigned threads, unsigned shared_bytes, int choice) {
  for (int i = 0; i < FAULT_WORDS; i++) ((int *)words.host)[i] = i;
  upload(&words);
  void *parameter = &(fault_parameter){(int *)words.device, choice};
  const CUresult result =
      cuLaunchKernel(function, 1, 1, 1, threads, 1, 1, shared_bytes, NULL, &parameter, NULL);
  download(&words);
  return result;
}

static void each_mistake_is_named_in_any_order_of_threads(void **state) {
  (void)state;
  static const char *const reports[] = {[NO_SYNC_BLOCK_BEFORE_LOAD] = "races with",
                                        [NO_SYNC_BLOCK_BEFORE_STORE] = "races with",
                                        [SYNC_WARP_FOR_SYNC_BLOCK] = "races with",
                                        [SHUFFLE_FOR_SYNC_WARP] = "races with a store",
                                        [NO_WAIT_COPIES] = "not waited for",
                                        [STORES_COLLIDE] = "races with",
                                        [DIVERGENT_SHUFFLE] = "divergent warp",
                                        [DIVERGENT_SYNC_BLOCK] = "divergent block",
                                        [LANE_LEAVES_EARLY] = "divergent warp",
                                        [SHARED_MISALIGNED] = "misaligned",
                                        [SHARED_OUT_OF_BOUNDS] = "out of bounds",
                                        [GLOBAL_MISALIGNED] = "misaligned",
                                        [GLOBAL_OUT_OF_BOUNDS] = "outside this device's"};
  const CUfunction function = function_of("exchange_faults");
  int stores_first = 0, loads_first = 0;
  for (int round = 0; round < 20; round++) {
    for (int mistake = 1; mistake < COUNT(reports); mistake++) {
      const CUresult result = launch(function, FAULT_THREADS, 4 * FAULT_WORDS, mistake);
      if (result != CUDA_ERROR_LAUNCH_FAILED) fail_msg("mistake %d gave %d", mistake, result);
      const char *text;
      cuGetErrorString(result, &text);
      assert_contains(text, reports[mistake]);
      assert_contains(text, "faults.cu:");
      if (mistake == NO_SYNC_BLOCK_BEFORE_STORE) {
        ++*(strstr(text, "races with a load") ? &loads_first : &stores_first);
      }

      assert_int_equal(launch(function, FAULT_THREADS, 4 * FAULT_WORDS, NO_MISTAKE), CUDA_SUCCESS);
      for (int t = 0; t < 2 * FAULT_THREADS; t++) {
        assert_int_equal(((int *)words.host)[t], t < FAULT_THREADS ? t ^ 33 : -1);
      }
    }
  }
  assert_true(stores_first && loads_first);
}

static void launches_keep_to_their_limits(void **state) {
  (void)state;
  const CUfunction function = function_of("exchange_faults");
  const CUfunction_attribute limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  assert_int_equal(launch(function, 2 * FAULT_THREADS, 4096, 0), CUDA_ERROR_INVALID_VALUE);
  assert_int_equal(launch(function, FAULT_THREADS, 48 * 1024, 0), CUDA_SUCCESS);
  assert_int_equal(launch(function, FAULT_THREADS, 48 * 1024 + 1, 0), CUDA_ERROR_INVALID_VALUE);
  assert_int_equal(cuFuncSetAttribute(function, limit, 163 * 1024 + 1), CUDA_ERROR_INVALID_VALUE);
  assert_int_equal(cuFuncSetAttribute(function, limit, 163 * 1024), CUDA_SUCCESS);
  assert_int_equal(launch(function, FAULT_THREADS, 163 * 1024, 0), CUDA_SUCCESS);
}

static void strided_requests_cost_what_they_should(void **state) {
  (void)state;
  // A stride in words, then sectors, wavefronts of 4-byte loads, and wavefronts of 16-byte loads.
  static const int costs[][4] = {{0, 1, 1, 4},  {1, 4, 1, 4},   {2, 8, 2, 8},
                                 {3, 12, 1, 4}, {8, 32, 8, 32}, {32, 32, 32, 32}};
  for (int i = 0; i < COUNT(costs); i++) {
    const emulator_traffic *lines;
    emulator_start_counting(1);
    assert_int_equal(launch(function_of("stride_faults"), 32, 4096, costs[i][0]), CUDA_SUCCESS);
    assert_int_equal(emulator_stop_counting(&lines), 3);
    for (int line = 0; line < 3; line++) assert_int_equal(lines[line].cost, costs[i][1 + line]);
    assert_int_equal(lines[1].ideal, 1);
    assert_int_equal(lines[2].ideal, 4);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_mistake_is_named_in_any_order_of_threads),
      cmocka_unit_test(launches_keep_to_their_limits),
      cmocka_unit_test(strided_requests_cost_what_they_should)};
  return cmocka_run_group_tests(tests, set_up, NULL);
}
