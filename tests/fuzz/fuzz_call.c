// A libFuzzer target over nearattn_call. An input describes a case of any size, overwrites any
// numbers in its call, and may crowd the tensors into one arena. What is accepted and small enough
// runs. The library must refuse with a message, or run within its memory and leave inputs alone.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "trial.h"

#define MOST_ELEMENTS 8192
#define MOST_WORKSPACE (64 << 20)

static const uint8_t *next, *end;

static void fail(const char *why) { fprintf(stderr, "%s\n", why), abort(); }

static int take(void) { return next < end ? *next++ : 0; }

// Mostly small, and otherwise close to a power of two.
static int64_t take_number(void) {
  const int byte = take();
  if (byte < 200) return 1 + byte % (byte < 150 ? 4 : 50);
  if (byte < 216) return 201 - byte;
  return (int64_t)((UINT64_C(1) << take() % (byte < 250 ? 30 : 64)) + (uint64_t)(byte % 3 - 1));
}

static test_case take_case(void) {
  test_case c = {.axes = 1 + take() % 3, .scale = take() % 2 ? NAN : 0.5};
  for (int a = 0; a < c.axes; a++) {
    c.kernel[a] = take_number();
    c.dilation[a] = take_number();
    c.stride[a] = take() % 2 ? take_number() : 1;
    c.causal[a] = take() % 2;
    c.size[a] = (c.causal[a] ? 0 : c.kernel[a] * c.dilation[a]) + take_number() - 1;
  }
  c.batch = take_number();
  c.kv_heads = take_number();
  c.heads = c.kv_heads * take_number();
  c.dim = take_number();
  c.value_dim = take_number();
  c.tokens = take_number() - 1;
  c.bias = take() % 3;
  c.layout = take() % (MIXED + 1);
  c.absent = take() * 2 + take() % 2;
  c.threads = take_number() - 1;
  c.seed = take();
  return c;
}

static void overwrite_a_number(nearattn_call *call) {
  nearattn_tensor *t = call_tensor(call, take() % (2 * ROLES));
  const int axis = take() % NEARATTN_MAX_RANK;
  int64_t *const wide[] = {&t->rank,
                           &t->shape[axis],
                           &t->strides[axis],
                           &call->window.axes,
                           &call->window.kernel_size[axis % 3],
                           &call->window.dilation[axis % 3],
                           &call->window.stride[axis % 3],
                           &call->window.is_causal[axis % 3]};
  int32_t *const narrow[] = {&t->dtype, &t->device, &call->op, &call->has_scale};
  const int choice = take() % (COUNT(wide) + COUNT(narrow));
  if (choice < COUNT(wide)) {
    *wide[choice] = take_number();
  } else {
    *narrow[choice - COUNT(wide)] = (int32_t)take_number();
  }
}

static bool is_small(nearattn_call *call) {
  for (int index = 0; index < 2 * ROLES; index++) {
    const nearattn_tensor *t = call_tensor(call, index);
    int64_t before = 0, after = 0;
    if (t->rank) tensor_reach(t, &before, &after);
    if (element_count(t) > MOST_ELEMENTS || before + after > 4 * MOST_ELEMENTS) return false;
  }
  return call->workspace_size <= MOST_WORKSPACE && call->threads <= 8;
}

static uint64_t hash_elements(const nearattn_tensor *t, const unsigned char *data) {
  const int size = dtype_size(t->dtype);
  uint64_t hash = 0;
  for (int64_t i = element_count(t) - 1; i >= 0; i--) {
    uint64_t bits = 0;
    memcpy(&bits, data + element_offset(t, i) * size, (size_t)size);
    hash = hash * 31 + bits;
  }
  return hash;
}

// Without `crowded`, each tensor has exactly its own allocation, so ASan sees any stray access.
static void run(nearattn_call *call, const backend *b, bool crowded) {
  buffer memory[2 * ROLES + 1] = {{0}};
  const unsigned char *on_host[2 * ROLES] = {0};
  if (crowded) memory[0] = poisoned_buffer(b, (4 * MOST_ELEMENTS + 256 * 128) * sizeof(double));
  for (int index = 0; index < 2 * ROLES; index++) {
    nearattn_tensor *t = call_tensor(call, index);
    if (!t->rank || !element_count(t)) continue;
    int64_t before, after;
    tensor_reach(t, &before, &after);
    const int size = dtype_size(t->dtype);
    if (!crowded) memory[index] = poisoned_buffer(b, (size_t)((before + after) * size));
    const buffer *m = &memory[crowded ? 0 : index];
    const int64_t start = crowded ? take() * (1 + take() / 2) : 0;
    const int fill = take() % 8 ? 0x3c : take();
    memset(m->host + start * size, fill, (size_t)((before + after) * size));
    t->data = m->device + (start + before) * size;
    if (!is_result(call->op, index)) on_host[index] = m->host + (start + before) * size;
  }
  memory[2 * ROLES] = poisoned_buffer(b, call->workspace_size);
  call->workspace = memory[2 * ROLES].device;

  uint64_t hashes[2] = {0};
  for (int done = 0; done < 2; done++) {
    for (int i = 0; i < COUNT(memory); i++) (done ? download : upload)(&memory[i]);
    for (int index = 0; index < 2 * ROLES; index++) {
      if (on_host[index]) hashes[done] += hash_elements(call_tensor(call, index), on_host[index]);
    }
    if (done) break;
    const nearattn_status status = nearattn_run(call);
    const bool overlap = status == NEARATTN_BAD_INPUT && strstr(nearattn_last_error(), "overlap");
    if (status != NEARATTN_OK && !overlap) fail(nearattn_last_error());
  }
  if (hashes[0] != hashes[1]) fail("an input has changed");
  for (int i = 0; i < COUNT(memory); i++) free_buffer(&memory[i]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  next = data;
  end = data + size;
  const test_case c = take_case();
  const int op = take() % OPERATORS, dtype = take() % DTYPES, options = take();
  const backend b = {.device = options < 224 ? NEARATTN_CPU : NEARATTN_CUDA(options % 3)};
  nearattn_call call = describe(&c, op, dtype, b.device);
  for (int edits = take() % 8 - 4; edits > 0; edits--) overwrite_a_number(&call);
  nearattn_set_cpu_isa(options % 2 ? "portable" : NULL);

  const nearattn_status status = nearattn_workspace_size(&call, &call.workspace_size);
  if (status == NEARATTN_RUNTIME_ERROR || (status && !*nearattn_last_error()))
    fail(nearattn_last_error());
  const nearattn_tensor *leader =
      call.tensors.query.rank ? &call.tensors.query : &call.tensors.value;
  if (!status && leader->device == b.device && is_small(&call))
    run(&call, &b, options / 2 % 4 == 3);
  return 0;
}
