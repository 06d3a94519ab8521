#include "cuda/launch.h"

#include "error.h"

int64_t na_cuda_make_plan(na_cuda_plan *plan, const na_gpu *gpu) { return plan && gpu; }
nearattn_status na_cuda_run(const na_cuda_plan *plan, const na_gpu *gpu, void *stream) {
  return na_fail(NEARATTN_NOT_BUILT, "%p %p %p", (void*)plan, (void*)gpu, stream);
}
nearattn_status na_cuda_reduce(const na_reduction *reduction, int dtype, const na_gpu *gpu, void *stream) {
  return na_fail(NEARATTN_NOT_BUILT, "%p %p %p %d", (void*)reduction, (void*)gpu, stream, dtype);
}
