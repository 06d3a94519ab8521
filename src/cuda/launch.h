// The CUDA back end.
#pragma once

#include "cuda/driver.h"
#include "cuda/plan.h"

// Completes a plan whose pass is set, and returns how many partial bias sums it writes.
int64_t na_cuda_make_plan(na_cuda_plan *plan, const na_gpu *gpu);

nearattn_status na_cuda_run(const na_cuda_plan *plan, const na_gpu *gpu, void *stream);
nearattn_status na_cuda_reduce(const na_reduction *reduction, int dtype, const na_gpu *gpu,
                               void *stream);
