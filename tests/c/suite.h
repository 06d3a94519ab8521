// CMocka, and what the suites share.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
// cmocka.h needs the headers above first.
#include <cmocka.h>

#include "harness.h"

static inline void assert_contains(const char *text, const char *part) {
  if (!strstr(text, part)) fail_msg("\"%s\" is not in \"%s\"", part, text);
}

// The status, and a part of the message.
static inline void assert_refused(nearattn_status got, nearattn_status status, const char *part) {
  if (got != status) fail_msg("status %d, not %d, for \"%s\"", got, status, part);
  assert_contains(nearattn_last_error(), part);
}

static inline test_case case_of(const char *text) {
  test_case c;
  if (!parse_case(text, &c)) fail_msg("cannot read the case '%s'", text);
  return c;
}

// Returns the hash of the results.
static inline uint64_t assert_passes(const test_case *c, int op, int dtype, const backend *b) {
  const verdict v = run_case(c, op, dtype, b);
  if (v.fault[0]) {
    print_failure(c, op, dtype, b, v.fault);
    fail();
  }
  return v.hash;
}

static const backend on_cpu = {.name = "cpu", .device = NEARATTN_CPU, .guard_bytes = 256};
