#include "core/append.h"
#include "core/dispatch.h"

namespace specops {

SPECOPS_KERNEL(append_tokens_) {
  const History history(args);
  append(history, [&](int64_t b) { return history.slot(b); }, args.ints("new_tokens"), args.ints("num_new"), args);
}

}  // namespace specops
