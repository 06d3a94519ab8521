// Global and shared memory: bounds, alignment, late asynchronous copies, and races.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "internal.h"
#include "numbers.h"

#define POISON 0xff
#define SHARED_END (EMU_SHARED_START + 227 * 1024)
#define MAPPED_BYTES (1 << 28)  // from here on, an allocation takes memory only where it is written

typedef struct allocation {
  struct allocation *next;
  char *start;
  size_t size;
  int device;
} allocation;

static allocation *allocations;

void *allocate_global(int device, size_t size) {
  void *start = NULL;
  if (size >= MAPPED_BYTES) {
    start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
                 -1, 0);
    if (start == MAP_FAILED) return NULL;
  } else if (posix_memalign(&start, 256, size)) {
    return NULL;
  }
  allocation *a = zeroed(1, sizeof *a);
  *a = (allocation){allocations, start, size, device};
  allocations = a;
  return start;
}

// Moves what it finds to the front of the list, where the next access is likely to look.
static allocation *find_allocation(const void *address) {
  for (allocation **link = &allocations, *a; (a = *link); link = &a->next) {
    if ((uintptr_t)address - (uintptr_t)a->start >= a->size) continue;
    *link = a->next;
    a->next = allocations;
    return allocations = a;
  }
  return NULL;
}

bool free_global(void *address) {
  allocation *a = find_allocation(address);
  if (!a || a->start != address) return false;
  allocations = a->next;
  if (a->size >= MAPPED_BYTES) {
    munmap(a->start, a->size);
  } else {
    free(a->start);
  }
  free(a);
  return true;
}

bool is_global(int device, const void *address, size_t size) {
  const allocation *a = find_allocation(address);
  return a && a->device == device && size <= (size_t)(a->start + a->size - (const char *)address);
}

static void check_global(int kind, const void *address, int size, emu_site site) {
  const bool aligned = !((uintptr_t)address & (uintptr_t)(size - 1));
  if (!aligned || !is_global(running->device, address, (size_t)size)) {
    fault(site, "global %s of %d bytes at %p is %s", kind == GLOBAL_LOAD ? "load" : "store", size,
          address, aligned ? "outside this device's allocations" : "misaligned");
  }
  if (counting) count_access(kind, (uintptr_t)address, size, site);
}

const void *emu_load_global(const void *address, int size, emu_site site) {
  check_global(GLOBAL_LOAD, address, size, site);
  return address;
}

void *emu_store_global(void *address, int size, emu_site site) {
  check_global(GLOBAL_STORE, address, size, site);
  return address;
}

// Each byte of shared memory remembers its last store and load as time * MAX_THREADS + thread.
// Time moves on at barriers. A load marks and checks only its first byte, which keeps it cheap.
typedef uint64_t stamp;
#define IN_FLIGHT UINT64_MAX  // the store of an asynchronous copy that has not been waited for

static _Alignas(16) unsigned char shared[SHARED_END];
static stamp stored[SHARED_END], loaded[SHARED_END];
static stamp now, block_barrier, warp_barriers[MAX_THREADS / WARP];

void order_warp_memory(void) { warp_barriers[emu_here.thread / WARP] = now += MAX_THREADS; }
void order_block_memory(void) { block_barrier = now += MAX_THREADS; }

// Whether no barrier lies between `earlier`, by another thread, and this thread's access.
static bool races(stamp earlier) {
  if (earlier < block_barrier) return false;
  const int other = (int)(earlier % MAX_THREADS), warp = emu_here.thread / WARP;
  if (other == emu_here.thread) return earlier == IN_FLIGHT;
  return other / WARP != warp || earlier >= warp_barriers[warp];
}

__attribute__((noreturn)) static void race(const char *access, int at, const char *earlier_access,
                                           stamp earlier, emu_site site) {
  if (earlier == IN_FLIGHT) {
    fault(site, "shared %s at %d races with a copy_async that was not waited for", access, at);
  }
  fault(site, "shared %s at %d races with a %s by thread %d: no barrier lies between them", access,
        at, earlier_access, (int)(earlier % MAX_THREADS));
}

static void check_shared(int kind, int at, int size, emu_site site) {
  const int end = EMU_SHARED_START + running->shared_bytes;
  if (counting) count_access(kind, (uintptr_t)at, size, site);
  if (at >= EMU_SHARED_START && at <= end - size && !(at & (size - 1))) return;
  fault(site, "shared access of %d bytes at %d, in [%d, %d), is %s", size, at, EMU_SHARED_START,
        end, at & (size - 1) ? "misaligned" : "out of bounds");
}

const void *emu_load_shared(int at, int size, emu_site site) {
  check_shared(SHARED_LOAD, at, size, site);
  if (races(stored[at])) race("load", at, "store", stored[at], site);
  loaded[at] = now + (stamp)emu_here.thread;
  return shared + at;
}

// Threads may race to store the same value. NULL stands for a value that comes later.
static void write_shared(int at, const unsigned char *value, int size, emu_site site) {
  check_shared(SHARED_STORE, at, size, site);
  for (int i = at; i < at + size; i++) {
    if (races(loaded[i])) race("store", i, "load", loaded[i], site);
    if (races(stored[i]) && (!value || stored[i] == IN_FLIGHT || shared[i] != value[i - at])) {
      race("store", i, "store", stored[i], site);
    }
  }
  for (int i = at; i < at + size; i++) {
    shared[i] = value ? value[i - at] : POISON;
    stored[i] = value ? now + (stamp)emu_here.thread : IN_FLIGHT;
  }
}

void emu_store_shared(int at, const void *value, int size, emu_site site) {
  write_shared(at, value, size, site);
}

// Each thread's copies in flight are a list, linked through their addresses in shared memory.
static struct {
  const void *source;
  int size, next;
} copies[SHARED_END / 4];
static int last_copy[MAX_THREADS];  // 0 ends a list

void emu_copy_async(int at, const void *address, int size, emu_site site) {
  static const char zeros[16];
  if (address) check_global(GLOBAL_LOAD, address, size, site);
  write_shared(at, NULL, size, site);
  copies[at / 4].source = address ? address : zeros;
  copies[at / 4].size = size;
  copies[at / 4].next = last_copy[emu_here.thread];
  last_copy[emu_here.thread] = at;
}

static void land_copies(int thread, bool with_data) {
  for (int *last = &last_copy[thread]; *last; *last = copies[*last / 4].next) {
    const int at = *last, size = copies[at / 4].size;
    if (with_data) memcpy(shared + at, copies[at / 4].source, (size_t)size);
    for (int i = at; i < at + size; i++) stored[i] = now + (stamp)thread;
  }
}

void emu_wait_copies(void) { land_copies(emu_here.thread, true); }

void begin_block_memory(void) {
  for (int thread = 0; thread < MAX_THREADS; thread++) land_copies(thread, false);
  order_block_memory();
  memset(shared + EMU_SHARED_START, POISON, (size_t)running->shared_bytes);
}
