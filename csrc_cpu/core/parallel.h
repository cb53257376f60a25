#pragma once

#include <algorithm>
#include <cstdint>
#include <exception>

namespace specops {

// Waking a thread costs about as much as streaming this many bytes.
inline constexpr int64_t kBytesPerThread = 256 * 1024;

// Calls body(i) for each i, on more than one thread only if `bytes` of work pay for it.
// Rethrows the error of the lowest i, so that the thread count changes nothing.
template <class Body>
void parallel_for(int64_t count, int64_t bytes, [[maybe_unused]] int threads, Body body) {
#ifdef _OPENMP
  const int team = static_cast<int>(std::min({int64_t{threads}, count, bytes / kBytesPerThread}));
  if (team > 1) {
    std::exception_ptr error;
    int64_t failed = count;
    const int64_t chunk = std::max<int64_t>(1, count / (8 * team));
#pragma omp parallel for num_threads(team) schedule(dynamic, chunk)
    for (int64_t i = 0; i < count; ++i) {
      try {
        body(i);
      } catch (...) {
#pragma omp critical(specops_error)
        if (i < failed) {
          failed = i;
          error = std::current_exception();
        }
      }
    }
    if (error) std::rethrow_exception(error);
    return;
  }
#else
  (void)bytes;
#endif
  for (int64_t i = 0; i < count; ++i) body(i);
}

}  // namespace specops
