// Code between SPECOPS_BEGIN_SIMD and SPECOPS_END_SIMD is compiled for each instruction set, in that set's namespace.
// Includes stay above it, and the build passes no -m flag: the linker keeps one copy of each inline function, so
// whatever lies outside those namespaces must run on every processor.
#pragma once

#include "../core/dispatch.h"

#if SPECOPS_VECTOR_BYTES > 16
#include <immintrin.h>
#elif defined(__x86_64__)
#include <emmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

// Give a lambda on vectors a capture, such as [=]: GCC builds the others' function-pointer stubs for the baseline.
#define SPECOPS_PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define SPECOPS_PUSH(features) \
  SPECOPS_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define SPECOPS_POP SPECOPS_PRAGMA(clang attribute pop)
#else
#define SPECOPS_PUSH(features) SPECOPS_PRAGMA(GCC push_options) SPECOPS_PRAGMA(GCC target(features))
#define SPECOPS_POP SPECOPS_PRAGMA(GCC pop_options)
#endif

#if SPECOPS_VECTOR_BYTES == 64
#define SPECOPS_BEGIN_SIMD \
  SPECOPS_PUSH("avx2,fma,f16c,popcnt,avx512f,avx512bw,avx512dq,avx512vl") namespace specops::avx512 { namespace {
#define SPECOPS_END_SIMD }} SPECOPS_POP
#elif SPECOPS_VECTOR_BYTES == 32
#define SPECOPS_BEGIN_SIMD SPECOPS_PUSH("avx2,fma,f16c,popcnt") namespace specops::avx2 { namespace {
#define SPECOPS_END_SIMD }} SPECOPS_POP
#else
#define SPECOPS_BEGIN_SIMD namespace specops::baseline { namespace {
#define SPECOPS_END_SIMD }}
#endif
