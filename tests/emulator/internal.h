// How the emulator's parts meet. One launch runs at a time, and one thread of it at a time.
#pragma once

#include "emulator.h"

#define WARP 32
#define MAX_THREADS 1024

#pragma GCC visibility push(hidden)

typedef struct emu_launch {
  const char *name;
  const emu_kernel *kernel;
  int device, blocks, threads, shared_bytes;
  _Alignas(64) char parameter[4096];
} emu_launch;

// fiber.c. Fiber 0 to MAX_THREADS - 1 each run `body`, which never returns, from their first turn.
#define HOST_FIBER MAX_THREADS
void switch_fiber(int from, int to, void (*body)(void));
void reset_fibers(void);  // abandons them where they stand

// threads.c
extern const emu_launch *running;
const char *run_launch(const emu_launch *launch);  // NULL, or the fault that ended it
__attribute__((noreturn, format(printf, 2, 3))) void fault(emu_site site, const char *format, ...);

// Waits for the warp's other lanes, and calls `operation` once on the operands of all.
void meet_warp(void (*operation)(void *const lanes[WARP]), void *operands, emu_site site);

// memory.c
void *allocate_global(int device, size_t size);
bool free_global(void *address);
bool is_global(int device, const void *address, size_t size);
void begin_block_memory(void);
void order_warp_memory(void);
void order_block_memory(void);

// traffic.c
extern int counting;  // the most blocks that a launch runs, or 0 when it is not counted
void count_access(int kind, uintptr_t address, int size, emu_site site);
void end_requests(void);  // the warp's lanes have met

#pragma GCC visibility pop
