#include "core/dispatch.h"
#include "core/entries.h"

namespace specops {

struct Held {
  int64_t id, position;
  bool operator<(const Held& other) const { return id != other.id ? id < other.id : position < other.position; }
};

SPECOPS_KERNEL(spec_info_filter) {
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
  for (const Tensor& field : fields) sizes.push_back(entry_bytes(field, 1));

  const int64_t batch = keep_ids.shape[0], bytes = batch * std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
  parallel_for(batch, bytes, args.threads, [&](int64_t b) {
    const int64_t source = position_of(keep_ids(b));
    ids.set(b, 0, source < 0 ? -1 : keep_ids(b));
    for (size_t f = 0; f < fields.size(); ++f) {
      if (sizes[f] == 0) continue;
      const Tensor& field = fields[f];
      char* to = kept_fields[f].data + b * sizes[f];
      if (source >= 0) {
        copy_entry(Entry(kept_fields[f])[b], Entry(field)[source]);
      } else {
        const bool is_signed = field.dtype >= DType::i8 && field.dtype <= DType::i64;
        std::memset(to, is_signed ? 0xff : 0, sizes[f]);
      }
    }
  });
}

}  // namespace specops
