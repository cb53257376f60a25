#include <functional>
#include <numeric>

#include "core/args.h"
#include "core/dispatch.h"
#include "core/parallel.h"

namespace specops {

// Copies the dimensions from `dim` on into contiguous memory, and returns its end.
inline char* copy_entry(const Tensor& field, size_t dim, const char* from, char* to) {
  int64_t dense = 1;
  size_t d = field.shape.size();
  for (; d > dim && (field.strides[d - 1] == dense || field.shape[d - 1] == 1); --d) dense *= field.shape[d - 1];
  if (d == dim) return std::copy_n(from, dense * field.item_size, to);
  for (int64_t i = 0; i < field.shape[dim]; ++i) {
    to = copy_entry(field, dim + 1, from + i * field.strides[dim] * field.item_size, to);
  }
  return to;
}

inline int64_t entry_bytes(const Tensor& field) {
  return std::accumulate(field.shape.begin() + 1, field.shape.end(), field.item_size, std::multiplies<>());
}

struct Held {
  int64_t id, position;
  bool operator<(const Held& other) const { return id != other.id ? id < other.id : position < other.position; }
};

void spec_info_filter(const Args& args) {
  if (args.check_only) return;
  const auto& fields = args.get<std::vector<Tensor>>("fields");
  const auto& kept_fields = args.get<std::vector<Tensor>>("kept_fields");
  const Ints have_ids = args.ints("have_ids"), keep_ids = args.ints("keep_ids"), ids = args.ints("ids");

  std::vector<Held> positions(have_ids.shape[0]);
  for (int64_t i = 0; i < have_ids.shape[0]; ++i) positions[i] = {have_ids(i), i};
  std::sort(positions.begin(), positions.end());
  const auto position_of = [&](int64_t id) -> int64_t {
    if (id < 0) return -1;
    if (!have_ids) return id < fields[0].shape[0] ? id : -1;
    const auto found = std::lower_bound(positions.begin(), positions.end(), Held{id, 0});
    return found != positions.end() && found->id == id ? found->position : -1;
  };
  std::vector<int64_t> sizes;
  for (const Tensor& field : fields) sizes.push_back(entry_bytes(field));

  const int64_t batch = keep_ids.shape[0], bytes = batch * std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
  parallel_for(batch, bytes, args.threads, [&](int64_t b) {
    const int64_t source = position_of(keep_ids(b));
    ids.set(b, 0, source < 0 ? -1 : keep_ids(b));
    for (size_t f = 0; f < fields.size(); ++f) {
      if (sizes[f] == 0) continue;
      const Tensor& field = fields[f];
      char* to = kept_fields[f].data + b * sizes[f];
      if (source >= 0) {
        copy_entry(field, 1, field.data + source * field.strides[0] * field.item_size, to);
      } else {
        const bool is_signed = field.dtype >= DType::i8 && field.dtype <= DType::i64;
        std::memset(to, is_signed ? 0xff : 0, sizes[f]);
      }
    }
  });
}

SPECOPS_KERNEL(spec_info_filter);

}  // namespace specops
