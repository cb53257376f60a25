#if defined(__x86_64__)
#include "prelude.h"

#define SPECOPS_VECTOR_BYTES 64
SPECOPS_BEGIN_TARGET("avx2,fma,f16c,popcnt,avx512f,avx512bw,avx512dq,avx512vl")
namespace specops::avx512 {
#include "kernels.h"
}
SPECOPS_END_TARGET
#endif
