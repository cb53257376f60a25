#include "core/dispatch.h"
#include "simd/logprobs.h"

SPECOPS_BEGIN_SIMD
SPECOPS_KERNEL(token_logprobs) {
  const Floats logits = args.floats("logits");
  const Ints token_ids = args.ints("token_ids"), num_tokens = args.ints("num_tokens"), path = args.ints("path");
  const int64_t width = token_ids.shape[1], vocab = logits.shape[1];
  const bool prompt = args.flag("prompt");
  const Rows rows(args, logits.shape[0]);
  const Floats temperature = args.floats("temperature");
  const Slots param_slot(args.ints("param_slots"), temperature);

  struct Job {
    int64_t row, token, entry;
    float temperature;
  };
  std::vector<Job> jobs;
  for (int64_t b = 0; b < rows.batch(); ++b) {
    const Span own = prompt ? rows.prompt(b) : rows.sampling(b);
    const int64_t p = param_slot(b);
    if (own.count == 0 || p < 0) continue;
    if (temperature) check_temperature(temperature, p);
    for (int64_t j = 0, count = num_tokens.count_or_all(b, width); j < count; ++j) {
      const int64_t token = token_ids(b, j), place = path ? path(b, j) : j;
      if (token < 0 || place < 0 || place >= own.count) continue;
      if (token >= vocab) refuse("token_ids[", b, ", ", j, "] is ", token, " but logits has ", vocab, " columns");
      jobs.push_back({own.first + place, token, b * width + j, temperature.value_or(p, 1)});
    }
  }
  if (args.check_only) return;

  const Scores scores(args);
  const int64_t num_jobs = jobs.size();
  parallel_for(num_jobs, bytes_in_rows(logits, num_jobs), args.threads, [&](int64_t i) {
    const auto [row, token, entry, own_temperature] = jobs[i];
    scores.score(BlockStats::weighed(Row(logits, row), for_softmax(own_temperature)), own_temperature, token, entry);
  });
}

SPECOPS_END_SIMD
