// For schedule.c: a call's tensors, and parts of its workspace, as the 3D views that passes take.
#pragma once

#include "schedule.h"

enum { ALIGNMENT = 256 };  // of each part of the workspace

typedef struct builder {
  const nearattn_call *call;
  const na_sizes *sizes;
  const na_gpu *gpu;
  na_schedule *schedule;
  int lead;  // unit axes put before the call's own, to make three
  bool has_queries, with_cublas;
  size_t used, scratch;
} builder;

static char *reserve(builder *b, int64_t bytes) {
  const uintptr_t base = ((uintptr_t)b->call->workspace + ALIGNMENT - 1) & -(uintptr_t)ALIGNMENT;
  const uintptr_t address = base + b->used;
  b->used += (size_t)na_round_up(bytes, ALIGNMENT);
  return (char *)address;  // NOLINT(performance-no-int-to-ptr): the workspace may not exist yet
}

static int length_of(const builder *b, int axis) {
  return axis < b->lead ? 1 : (int)b->sizes->space[axis - b->lead];
}

static int dilation_of(const builder *b, int axis) {
  if (axis < b->lead) return 1;
  return na_clamp(length_of(b, axis), 1, (int)b->call->window.dilation[axis - b->lead]);
}

static int64_t byte_stride(const nearattn_tensor *tensor, int64_t index) {
  if (index >= tensor->rank || tensor->shape[index] < 2) return 0;
  return tensor->strides[index] * na_element_size(tensor->dtype);
}

// A tensor of batch, heads, `axes` axes of tokens and perhaps a dim, in the operator's order.
static na_view undilated_view(const builder *b, const nearattn_tensor *tensor, int64_t axes) {
  if (!tensor->rank) return (na_view){0};
  const bool heads_last = na_is_fused(b->call);
  na_view view = {tensor->data,
                  byte_stride(tensor, 0),
                  byte_stride(tensor, heads_last ? 1 + axes : 1),
                  {0},
                  {0},
                  byte_stride(tensor, 2 + axes)};
  for (int a = 0; a < axes; a++) view.axis[3 - axes + a] = byte_stride(tensor, 2 - heads_last + a);
  if (!view.dim)
    view.dim = tensor->shape[tensor->rank - 1] > 1 ? 0 : na_element_size(tensor->dtype);
  return view;
}

static na_view additional_view(const builder *b, const nearattn_tensor *tensor) {
  return undilated_view(b, tensor, 1);
}

static na_view map_view(const builder *b, const na_pass *pass, const nearattn_tensor *tensor) {
  na_view view = undilated_view(b, tensor, b->call->window.axes);
  if (pass->additional_own) return view;
  NA_EACH_AXIS (a) {
    view.residue[a] = view.axis[a];
    view.axis[a] *= dilation_of(b, a);
  }
  return view;
}

static na_view key_view(const builder *b, const na_pass *pass, const nearattn_tensor *tensor) {
  return pass->additional_own ? additional_view(b, tensor) : map_view(b, pass, tensor);
}

static void set_bias(const builder *b, na_pass *pass, const nearattn_tensor *rpb) {
  if (!rpb->rank) return;
  pass->bias = (na_view){.data = rpb->data, .head = byte_stride(rpb, 0)};
  for (int a = b->lead; a < 3; a++) pass->bias.axis[a] = byte_stride(rpb, 1 + a - b->lead);
  pass->bias_dtype = rpb->dtype;
  pass->bias_entries = (int)b->sizes->bias_entries;
}

// `size` bytes of workspace for each query. Where residues are all alike, each is contiguous.
static na_view workspace_view(const builder *b, const na_pass *pass, char *data, int64_t size) {
  bool by_residue = !b->sizes->additional;
  NA_EACH_AXIS (a) by_residue &= !pass->longer[a];
  na_view view = {.data = data};
  for (int a = 2; a >= 0; a--) {
    view.residue[a] = pass->additional_own ? 0 : size;
    view.axis[a] = size * (by_residue || pass->additional_own ? 1 : pass->residues[a]);
    size *= by_residue ? pass->count[a] : length_of(b, a);
  }
  for (int a = 2; a >= 0 && by_residue; a--) {
    view.residue[a] = size;
    size *= pass->residues[a];
  }
  view.head = size;
  view.batch = size * b->sizes->heads;
  return view;
}
