// The CUDA back end.
#pragma once

#include "cuda/driver.h"
#include "tiled/plan.h"

typedef struct na_cuda_plan {
  na_pass pass;
} na_cuda_plan;

int64_t na_cuda_make_plan(na_cuda_plan *plan, const na_gpu *gpu);
nearattn_status na_cuda_run(const na_cuda_plan *plan, const na_gpu *gpu, void *stream);
nearattn_status na_cuda_reduce(const na_reduction *reduction, int dtype, const na_gpu *gpu,
                               void *stream);
