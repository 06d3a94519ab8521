// Counts what memory accesses would cost. Lanes do not run in step here, so a warp's request is
// taken to be each lane's n-th access from one line since the lanes last met. That is exact unless
// a lane branches around an access and then makes a later one from the same line.
#include <stdlib.h>
#include <string.h>

#include "internal.h"

#define MAX_LINES 1024
#define IDLE UINTPTR_MAX

typedef uintptr_t request[WARP];  // each lane's address, or IDLE

int counting;
static emulator_traffic lines[MAX_LINES];
static struct {
  request *requests;
  int count, capacity, made[WARP];
} open[MAX_LINES];
static int line_count;

void emulator_start_counting(int blocks) {
  counting = blocks;
  line_count = 0;
}

int emulator_stop_counting(const emulator_traffic **list) {
  counting = 0;
  *list = lines;
  return line_count;
}

static int find_line(int kind, int size, emu_site site) {
  for (int i = line_count - 1; i >= 0; i--) {
    const emulator_traffic *t = &lines[i];
    if (t->line == site.line && t->kind == kind && t->size == size && t->file == site.file &&
        t->kernel == running->name) {
      return i;
    }
  }
  if (line_count == MAX_LINES) abort();
  lines[line_count] = (emulator_traffic){running->name,
                                         site.file,
                                         running->threads,
                                         running->shared_bytes,
                                         site.line,
                                         kind,
                                         size,
                                         0,
                                         0,
                                         0};
  return line_count++;
}

void count_access(int kind, uintptr_t address, int size, emu_site site) {
  __typeof__(&open[0]) o = &open[find_line(kind, size, site)];
  const int lane = emu_here.thread % WARP, n = o->made[lane]++;
  if (n == o->capacity) {
    o->capacity = 2 * n + 1;
    o->requests = realloc(o->requests, (size_t)o->capacity * sizeof(request));
    if (!o->requests) abort();
  }
  if (n == o->count) memset(o->requests[o->count++], 0xff, sizeof(request));
  o->requests[n][lane] = address;
}

void emu_skip(int kind, int size, emu_site site) {
  if (counting) count_access(kind, IDLE, size, site);
}

// Of the distinct `unit`-byte pieces that the lanes touch, the most that share one of `banks`.
static int deepest_bank(const uintptr_t *addresses, int lanes, uintptr_t unit, uintptr_t banks) {
  int depth[WARP] = {0}, deepest = 0;
  for (int lane = 0; lane < lanes; lane++) {
    if (addresses[lane] == IDLE) continue;
    int first = 0;
    while (addresses[first] / unit != addresses[lane] / unit) first++;
    if (first == lane && ++depth[addresses[lane] / unit % banks] > deepest) deepest++;
  }
  return deepest;
}

// Shared memory serves 128 bytes at once: all lanes for up to 4 bytes each, half of them for 8, and
// a quarter for 16, which is also one matrix of an ldmatrix.
static void price(emulator_traffic *t, const request r) {
  const double weight = running->blocks > counting ? (double)running->blocks / counting : 1;
  t->requests += weight;
  if (t->kind == MMA) return;
  if (t->kind < SHARED_LOAD) {
    t->cost += weight * deepest_bank(r, WARP, 32, 1);
    return;
  }
  const int unit = t->size < 4 ? 4 : t->size, lanes = 128 / unit;
  for (int first = 0; first < WARP; first += lanes) {
    const int wavefronts = deepest_bank(r + first, lanes, (uintptr_t)unit, (uintptr_t)lanes);
    t->cost += weight * wavefronts;
    t->ideal += weight * (wavefronts > 0);
  }
}

void end_requests(void) {
  for (int i = 0; i < line_count; i++) {
    if (!open[i].count) continue;
    for (int n = 0; n < open[i].count; n++) price(&lines[i], open[i].requests[n]);
    open[i].count = 0;
    memset(open[i].made, 0, sizeof open[i].made);
  }
}
