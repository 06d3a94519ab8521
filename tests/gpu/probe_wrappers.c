// Runs a fatbin of wrappers.cu on device 0 and prints every result, to be compared with diff.
//
// usage: probe_wrappers FATBIN
#include <stdio.h>

#include "backend.h"
#include "wrappers.h"

#define PROBE_NAME(name) #name,
static const char *const names[] = {PROBE_RESULTS(PROBE_NAME)};

static void launch(const backend *b, const void *image, probe_parameter parameter) {
  void *module, *function, *parameters[] = {&parameter};
  enter_device(b);
  DRIVER(cuModuleLoadData, (void **, const void *), &module, image);
  DRIVER(cuModuleGetFunction, (void **, void *, const char *), &function, module, "probe_wrappers");
  DRIVER(cuLaunchKernel, (void *, int, int, int, int, int, int, int, void *, void **, void **),
         function, PROBE_BLOCKS, 1, 1, PROBE_THREADS, 1, 1, PROBE_THREADS * PROBE_WORDS * 4, NULL,
         parameters, NULL);
  leave_device();
}

// Words that the code's architecture does not give stay poison. Returns the failed self-checks.
static int print(const probe_words *results) {
  int failures = 0;
  for (int result = 0; result < PROBE_COUNT; result++) {
    for (int thread = 0; thread < PROBE_BLOCKS * PROBE_THREADS; thread++) {
      printf("%s, thread %d:", names[result], thread);
      for (int i = 0; i < PROBE_WORDS; i++) {
        printf(" %08x", results[result][thread][i]);
        if (result < PROBE_exp2_accurate || results[result][thread][i]) continue;
        if (!failures++) fprintf(stderr, "%s is false in thread %d\n", names[result], thread);
      }
      printf("\n");
    }
  }
  return failures;
}

int main(int argc, char **argv) {
  static _Alignas(16) char image[1 << 24];
  FILE *file = argc == 2 ? fopen(argv[1], "rb") : NULL;
  if (!file || !fread(image, 1, sizeof image, file)) {
    return fputs("usage: probe_wrappers FATBIN\n", stderr), 2;
  }
  fclose(file);

  const backend b = {.device = NEARATTN_CUDA(0)};
  buffer input = poisoned_buffer(&b, sizeof(probe_words));
  buffer results = poisoned_buffer(&b, PROBE_COUNT * sizeof(probe_words));
  uint64_t state = 1;
  for (size_t i = 0; i < input.size; i++) input.host[i] = (unsigned char)random_bits(&state);
  upload(&input);
  upload(&results);
  launch(&b, image, (probe_parameter){(void *)input.device, (void *)results.device});
  download(&results);
  const int failures = print((void *)results.host);
  free_buffer(&input);
  free_buffer(&results);
  return failures != 0;
}
