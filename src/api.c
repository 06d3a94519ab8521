// The entry points: validate, schedule, hand to a back end.
#include "error.h"
#include "schedule.h"

const char *nearattn_version(void) { return NA_VERSION; }

static nearattn_status execute(const nearattn_call *call, const na_schedule *schedule,
                               const na_sizes *sizes, const na_gpu *gpu) {
  NA_TRY(na_validate_memory(call, schedule->workspace_size));
  for (int i = 0; i < schedule->pass_count; i++) {
    const na_plan *plan = &schedule->plans[i];
    NA_TRY(gpu ? na_cuda_run(&plan->cuda, gpu, call->stream)
               : na_cpu_run(&plan->cpu, schedule->scratch, call));
  }
  for (int i = 0; i < schedule->reduction_count; i++) {
    if (gpu) {
      NA_TRY(na_cuda_reduce(&schedule->reductions[i], sizes->dtype, gpu, call->stream));
    } else {
      na_cpu_reduce(&schedule->reductions[i], sizes->dtype);
    }
  }
  return NEARATTN_OK;
}

// Gives the workspace's size if `bytes` is not NULL, and runs the call otherwise.
static nearattn_status size_or_run(const nearattn_call *call, size_t *bytes) {
  na_sizes sizes;
  NA_TRY(na_validate(call, &sizes));
  na_gpu device;
  const na_gpu *gpu = sizes.device == NEARATTN_CPU ? NULL : &device;
  NA_TRY(gpu ? na_gpu_enter(sizes.device - NEARATTN_CUDA(0), (nearattn_dtype)sizes.dtype, &device)
             : na_cpu_check_isa());
  na_schedule schedule;
  na_make_schedule(call, &sizes, gpu, &schedule);
  if (bytes) *bytes = schedule.workspace_size;
  const nearattn_status status = bytes ? NEARATTN_OK : execute(call, &schedule, &sizes, gpu);
  if (gpu) na_gpu_leave();
  return status;
}

nearattn_status nearattn_workspace_size(const nearattn_call *call, size_t *bytes) {
  return bytes ? size_or_run(call, bytes) : na_fail(NEARATTN_BAD_INPUT, "bytes is NULL");
}

nearattn_status nearattn_run(const nearattn_call *call) { return size_or_run(call, NULL); }
