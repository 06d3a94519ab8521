// Names the kernel of a plan, tells it how its tensors are aligned, and launches it.
#include "cuda/launch.h"

#include <stdio.h>
#include <stdlib.h>

static const char *const dtype_names[] = {"f32", "f16", "bf16", "f64"};

// The lowest set bit is the size of the aligned words that all of the view's rows are made of.
static uint64_t alignment_bits(const na_view *view, int dim, int element) {
  if (!view->data) return 0;
  if (view->dim != element) return 1;
  uint64_t bits = (uintptr_t)view->data | (uint64_t)(view->batch | view->head | dim * element);
  NA_EACH_AXIS (a) bits |= (uint64_t)(view->residue[a] | view->axis[a]);
  return bits;
}

static void set_alignment(na_cuda_plan *plan) {
  const na_pass *pass = &plan->pass;
  const int element = na_element_size(pass->dtype);
  uint64_t loads = 0, stores = pass->out_dtype != pass->dtype;
  for (int i = 0; i < 2; i++) {
    loads |= alignment_bits(&pass->owner[i], pass->dim[i], element) |
             alignment_bits(&pass->halo[i], pass->dim[i], element) |
             alignment_bits(&pass->halo[2 + i], pass->dim[i], element);
    stores |= alignment_bits(&pass->out[i], pass->dim[i], element);
  }
  for (int i = 0; i < 4; i++) {
    const int *chunk = plan->tiling.chunk[i >= 2 || pass->additional_own];
    NA_EACH_AXIS (a) {
      const int64_t words = pass->halo[i].axis[a] / 16;
      if (llabs(words) * chunk[a] > INT32_MAX / 3) loads |= 4;
      plan->word_strides[i][a] = (int)words;
    }
  }
  plan->load_bytes = loads % 16 == 0 ? 16 : loads % 4 == 0 ? 4 : 0;
  plan->packed_stores = stores % (uint64_t)(4 * element) == 0;
}

// A run of slots is read in whole words wherever those lie within the tensor.
static void set_weights_span(na_cuda_plan *plan) {
  const na_pass *pass = &plan->pass;
  const na_view *view = &pass->weights;
  int64_t reaches[5] = {(pass->batch - 1) * view->batch, (pass->heads - 1) * view->head};
  NA_EACH_AXIS (a) {
    reaches[2 + a] = (pass->count[a] * pass->residues[a] + pass->longer[a] - 1) * view->residue[a];
  }
  plan->weights_first = view->data;
  plan->weights_end = view->data + (pass->slots + pass->additional) * view->dim;
  for (int i = 0; i < 5; i++)
    *(reaches[i] < 0 ? &plan->weights_first : &plan->weights_end) += reaches[i];
}

nearattn_status na_cuda_run(const na_cuda_plan *plan, const na_gpu *gpu, void *stream) {
  static const char *const kinds[NA_KINDS] = {"dots",   "mix",       "mix_keys",
                                              "attend", "attend_dq", "attend_dkv"};
  na_cuda_plan argument = *plan;
  set_alignment(&argument);
  if (plan->run_owners) set_weights_span(&argument);
  char name[48];
  (void)snprintf(name, sizeof name, plan->wide ? "na_%s_wide%d_%s" : "na_%s_%d_%s",
                 kinds[plan->pass.kind], plan->width, dtype_names[plan->pass.dtype]);
  const na_launch launch = {name,
                            (nearattn_dtype)plan->pass.dtype,
                            (unsigned)(plan->parts * plan->pass.heads),
                            32 * (unsigned)plan->warps,
                            (unsigned)plan->shared.size,
                            &argument,
                            stream};
  return na_gpu_launch(gpu, &launch);
}

nearattn_status na_cuda_reduce(const na_reduction *reduction, int dtype, const na_gpu *gpu,
                               void *stream) {
  enum { THREADS = 32 * NA_REDUCE_WARPS, MOST_BLOCKS = 1 << 16 };
  char name[48];
  (void)snprintf(name, sizeof name, "na_reduce_%s", dtype_names[dtype]);
  const na_launch launch = {name,
                            (nearattn_dtype)dtype,
                            (unsigned)na_min64(na_ceil_div(reduction->count, 32), MOST_BLOCKS),
                            THREADS,
                            THREADS * sizeof(double),
                            reduction,
                            stream};
  return na_gpu_launch(gpu, &launch);
}
