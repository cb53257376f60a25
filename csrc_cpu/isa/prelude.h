// Everything that is the same for all instruction sets. It is included before the target changes, because the
// linker keeps one copy of each inline function, and that copy must run on every processor.
#pragma once

#include <algorithm>
#include <cfloat>
#include <memory>
#include <numeric>
#include <utility>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "../core/batch.h"
#include "../core/dispatch.h"
#include "../core/leaders.h"
#include "../core/parallel.h"
#include "../core/stop_rules.h"
#include "../core/tree.h"

#define SPECOPS_KERNEL(op) Kernel{#op, op}

// Give a lambda on vectors a capture, such as [=]: GCC builds the others' function-pointer stubs for the baseline.
#define SPECOPS_PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define SPECOPS_BEGIN_TARGET(features) \
  SPECOPS_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define SPECOPS_END_TARGET SPECOPS_PRAGMA(clang attribute pop)
#else
#define SPECOPS_BEGIN_TARGET(features) SPECOPS_PRAGMA(GCC push_options) SPECOPS_PRAGMA(GCC target(features))
#define SPECOPS_END_TARGET SPECOPS_PRAGMA(GCC pop_options)
#endif
