// A logit at or below this is masked: `finfo.min`, where an fp32 row may have been bf16 when it was masked.
inline float highest_masked(DType dtype) { return dtype == DType::f16 ? -65504.f : -0x1.fep127f; }

// Whether some token is neither masked nor a stop id. Without a grammar the first token already says so.
template <class IsStop>
bool has_other_token(const Row row, IsStop is_stop) {
  const float masked = highest_masked(row.dtype);
  if (!(row.get(0) <= masked) && !is_stop(0)) return true;
  bool found = false;
  for (int64_t block = 0; block < row.blocks() && !found; ++block) {
    const bool all_banned = row.with_word([&](auto banned) {
      using V = Vec<decltype(banned)>;
      Block spare;
      const char* at = row.raw(block, spare);
      V different{};
      for (size_t offset = 0; offset < kBlock * sizeof banned; offset += sizeof(V)) {
        different |= load<V>(at + offset) ^ banned;
      }
      return !lane_bits((I32)different != 0);
    });
    if (all_banned) continue;
    row.for_each_selected(
        block, [=](F32 logits) { return ~(logits <= masked); },
        [&](int64_t token, float) { found = found || !is_stop(token); });
  }
  return found;
}

void apply_min_tokens_(const Args& args) {
  const Floats logits = args.floats("logits");
  const Ints num_generated = args.ints("num_generated"), min_tokens = args.ints("min_tokens");
  const Ints stop_ids = args.ints("stop_ids"), num_stop_ids = args.ints("num_stop_ids");
  const Requests requests(args, logits, stop_ids);
  const auto rows_to_mask = [&](int64_t b, int64_t p) {
    return std::min(requests.sampling(b).count, std::max(min_tokens(p), num_generated(p)) - num_generated(p));
  };
  int64_t bytes = 0;
  requests.for_each([&](int64_t b, int64_t p) {
    num_generated.count(p);
    num_stop_ids.count_or_all(p, stop_ids.shape[1]);
    if (args.check_only || rows_to_mask(b, p) == 0) return;
    // Only rows that a grammar has masked are scanned, and only those are worth more threads.
    const bool masked = Row(logits, requests.sampling(b).first).get(0) == -kInf;
    bytes += masked ? bytes_in_rows(logits, rows_to_mask(b, p)) / 16 : 128 * rows_to_mask(b, p);
  });
  if (args.check_only) return;

  parallel_for(requests.batch(), bytes, args.threads, [&](int64_t b) {
    const int64_t p = requests.param_slot(b);
    if (p < 0) return;
    const int64_t count = num_stop_ids.value_or(p, stop_ids.shape[1]);
    const auto is_stop = [&](int64_t token) {
      for (int64_t i = 0; i < count; ++i) {
        if (stop_ids(p, i) == token) return true;
      }
      return false;
    };
    for (int64_t j = 0, masked = rows_to_mask(b, p); j < masked; ++j) {
      const Row row(logits, requests.sampling(b).first + j);
      const auto still_open = [&](int64_t i) { return row.has(stop_ids(p, i)) && row.get(stop_ids(p, i)) != -kInf; };
      int64_t i = 0;
      while (i < count && !still_open(i)) ++i;
      if (i == count || !has_other_token(row, is_stop)) continue;
      for (; i < count; ++i) {
        if (row.has(stop_ids(p, i))) row.ban(stop_ids(p, i));
      }
    }
  });
}
