// What tests can ask of the emulator, beside the driver API. It is set up by the environment:
//
//   NA_EMULATOR_DEVICES  one SM per device, as "60 75 80" (the default). "90:75" is an SM 90 that
//                        finds only SM 75 PTX in the build, and "86:0" finds no code at all.
//   NA_EMULATOR_DRIVER   the driver's CUDA version, as 12040. The toolkit's by default.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "machine.h"

// A later call of the driver function `name` returns `result`, once, after `skip` have passed.
void emulator_fail(const char *name, int skip, int result);

// How often the driver function `name` has been called.
int64_t emulator_calls(const char *name);

// For the stand-in cuBLAS, which leaves the mark in its workspace.
#define EMULATOR_CUBLAS_MARK 0x5a
struct emu_kernel;
int emulator_count_call(const char *name);  // returns what emulator_fail has set for it, or 0
int emulator_current_sm(void);
int emulator_launch(const struct emu_kernel *kernel, void *parameter, void *stream);  // one warp

typedef struct emulator_device_log {
  bool has_context;
  int64_t launches;
  // Of the last launch.
  void *stream;
  const void *image;  // that the kernel's module was loaded from
  int tier;           // the __CUDA_ARCH__ / 10 of the code that ran
} emulator_device_log;

emulator_device_log emulator_log(int ordinal);

// The traffic of one line of one kernel. Cost is in 32-byte sectors for global memory and in
// wavefronts for shared memory, where `ideal` is the cost without bank conflicts. An MMA has none.
typedef struct emulator_traffic {
  const char *kernel, *file;
  int threads, shared_bytes;  // of a block
  int line, kind, size;
  double requests, cost, ideal;
} emulator_traffic;

// Counts the launches in between. Each runs at most `blocks` blocks, spread over its grid, and
// their counts are scaled up to all. The list lasts until the next start; its length is returned.
void emulator_start_counting(int blocks);
int emulator_stop_counting(const emulator_traffic **list);
