// 16-byte vectors: SSE2 on x86-64, NEON on Arm.
#include "prelude.h"

#define SPECOPS_VECTOR_BYTES 16
namespace specops::baseline {
#include "kernels.h"
}
