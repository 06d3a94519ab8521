// Feeds the fuzz target seeded random bytes, so that every test run uses it.
#include "numbers.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int main(void) {
  uint64_t state = 1;
  for (int round = 0; round < 20000; round++) {
    uint8_t data[96];
    for (int i = 0; i < COUNT(data); i++) {
      data[i] = (uint8_t)(one_in(&state, 2) ? random_bits(&state) : 0);
    }
    LLVMFuzzerTestOneInput(data, sizeof data);
  }
  return 0;
}
