#if defined(__x86_64__)
#include "prelude.h"

#define SPECOPS_VECTOR_BYTES 32
SPECOPS_BEGIN_TARGET("avx2,fma,f16c,popcnt")
namespace specops::avx2 {
#include "kernels.h"
}
SPECOPS_END_TARGET
#endif
