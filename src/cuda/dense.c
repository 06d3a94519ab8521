#include "cuda/dense.h"

// The size rule is a guess that no GPU has timed.
enum {
  FEWEST_TOKENS = 64,
  FEWEST_MULTIPLY_ADDS = 1 << 22,
  MOST_CALLS = 16,
  MOST_MATRICES = 65535,  // in a call; some releases of cuBLAS fail beyond a grid's height
  MOST_TERMS = 1 << 16,   // longer sums keep their accuracy in the tiled kernels' partial sums
};

// [batch, heads, *tokens, columns] as matrices, if its tokens are evenly spaced rows.
static bool find_matrices(const nearattn_tensor *tensor, na_matrices *matrices) {
  const int64_t last = tensor->rank - 1, columns = tensor->shape[last];
  int64_t rows = 1, pitch = columns;
  for (int64_t i = last - 1; i >= 2; i--) {
    if (tensor->shape[i] == 1) continue;
    if (rows == 1) pitch = tensor->strides[i];
    if (pitch < columns || pitch > INT32_MAX || tensor->strides[i] != rows * pitch) return false;
    rows *= tensor->shape[i];
    if (rows > INT32_MAX) return false;
  }
  *matrices = (na_matrices){tensor->data, (int)rows, (int)columns, (int)pitch, {0, 0}, false};
  for (int i = 0; i < 2; i++) matrices->strides[i] = tensor->shape[i] > 1 ? tensor->strides[i] : 0;
  return tensor->strides[last] == 1 && matrices->strides[0] >= 0 && matrices->strides[1] >= 0;
}

// One call takes evenly spaced matrices: all of them, or else those of one head or batch.
static void plan_calls(na_gemm *gemm, int64_t batch, int64_t heads) {
  na_matrices *all[] = {&gemm->a, &gemm->b, &gemm->c};
  bool evenly = batch * heads <= INT32_MAX;
  for (int i = 0; i < 3; i++) evenly &= all[i]->strides[0] == heads * all[i]->strides[1];
  const bool by_head = !evenly && heads < batch;
  gemm->counts[0] = (int)(evenly ? 1 : by_head ? heads : batch);
  gemm->counts[1] = (int)(batch * heads / gemm->counts[0]);
  for (int i = 0; by_head && i < 3; i++) {
    const int64_t batch_stride = all[i]->strides[0];
    all[i]->strides[0] = all[i]->strides[1];
    all[i]->strides[1] = batch_stride;
  }
}

bool na_plan_gemm(int kind, const nearattn_tensor *weights, int64_t first_slot,
                  const nearattn_tensor *queries, const nearattn_tensor *keys, na_gemm *gemm) {
  const int64_t batch = weights->shape[0], heads = weights->shape[1];
  na_matrices w, q, k;
  if (keys->shape[1] != heads || !find_matrices(weights, &w) || !find_matrices(queries, &q) ||
      !find_matrices(keys, &k))
    return false;
  const double work = (double)(batch * heads) * q.rows * k.rows * q.columns;
  if (k.rows < FEWEST_TOKENS || work < FEWEST_MULTIPLY_ADDS) return false;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a workspace query has no pointers
  w.data = (char *)((uintptr_t)w.data + (uintptr_t)(first_slot * na_element_size(weights->dtype)));
  w.columns = k.rows;
  k.transposed = kind == NA_DOTS;
  w.transposed = kind == NA_MIX_KEYS;
  *gemm = (na_gemm){.dtype = weights->dtype,
                    .a = kind == NA_DOTS ? q : w,
                    .b = kind == NA_MIX_KEYS ? q : k,
                    .c = kind == NA_DOTS  ? w
                         : kind == NA_MIX ? q
                                          : k,
                    .accumulates = kind == NA_MIX && first_slot > 0};
  plan_calls(gemm, batch, heads);
  return gemm->counts[0] <= MOST_CALLS && gemm->counts[1] <= MOST_MATRICES &&
         (w.transposed ? w.rows : gemm->a.columns) <= MOST_TERMS;
}
