// Learns a relative position bias that removes noise from horizontal stripes. Queries and keys are
// zero, so the bias alone decides where a pixel looks, and it learns to look along its own row.
#include <nearattn.h>
#include <stdio.h>
#include <stdlib.h>

enum { SIDE = 32, PIXELS = SIDE * SIDE, KERNEL = 5, BIAS = 2 * KERNEL - 1, STEPS = 100 };

static float zeros[PIXELS], clean[PIXELS], noisy[PIXELS], output[PIXELS], lse[PIXELS];
static float d_output[PIXELS], rpb[BIAS * BIAS], d_rpb[BIAS * BIAS];

// A contiguous fp32 tensor on the CPU.
static nearattn_tensor tensor(float *data, int rank, const int64_t *shape) {
  nearattn_tensor t = {
      .data = data, .dtype = NEARATTN_FLOAT32, .device = NEARATTN_CPU, .rank = rank};
  for (int64_t i = rank - 1, stride = 1; i >= 0; stride *= shape[i--]) {
    t.shape[i] = shape[i];
    t.strides[i] = stride;
  }
  return t;
}

static void run(nearattn_call call) {
  nearattn_status status = nearattn_workspace_size(&call, &call.workspace_size);
  if (status == NEARATTN_OK) {
    call.workspace = malloc(call.workspace_size);
    status = nearattn_run(&call);
    free(call.workspace);
  }
  if (status != NEARATTN_OK) {
    fprintf(stderr, "nearattn: %s\n", nearattn_last_error());
    exit(EXIT_FAILURE);
  }
}

int main(void) {
  for (int i = 0; i < PIXELS; i++) {
    clean[i] = (float)(i / SIDE % 2);
    noisy[i] = clean[i] + (float)rand() / (float)RAND_MAX - 0.5f;
  }
  const int64_t image[] = {1, SIDE, SIDE, 1, 1};  // batch, height, width, heads, dim
  const int64_t bias[] = {1, BIAS, BIAS};
  const nearattn_call common = {
      .window = {.axes = 2, .kernel_size = {KERNEL, KERNEL}, .dilation = {1, 1}, .stride = {1, 1}},
      .tensors = {.query = tensor(zeros, 5, image),
                  .key = tensor(zeros, 5, image),
                  .value = tensor(noisy, 5, image),
                  .rpb = tensor(rpb, 3, bias),
                  .lse = tensor(lse, 4, image)}};
  nearattn_call forward = common, backward = common;
  forward.op = NEARATTN_FUSED;
  forward.tensors.output = tensor(output, 5, image);
  backward.op = NEARATTN_FUSED_BACKWARD;
  backward.grads.output = tensor(d_output, 5, image);
  backward.grads.rpb = tensor(d_rpb, 3, bias);

  printf("nearattn %s, %s kernels\n", nearattn_version(), nearattn_cpu_isa());
  float error = 0;
  for (int step = 0; step <= STEPS; step++) {
    run(forward);
    error = 0;
    for (int i = 0; i < PIXELS; i++) {
      const float difference = output[i] - clean[i];
      error += difference * difference / PIXELS;
      d_output[i] = 2 * difference / PIXELS;
    }
    run(backward);
    for (int i = 0; i < BIAS * BIAS; i++) rpb[i] -= 50 * d_rpb[i];
    if (step % 20 == 0) printf("step %3d: mean squared error %.4f\n", step, error);
  }
  // The noise itself has a mean square of 1/12.
  return error < 1.0f / 24 ? EXIT_SUCCESS : EXIT_FAILURE;
}
