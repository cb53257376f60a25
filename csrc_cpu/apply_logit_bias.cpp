void apply_logit_bias_(const Args& args) {
  const Floats logits = args.floats("logits"), bias = args.floats("bias");
  const Ints token_ids = args.ints("token_ids"), num_ids = args.ints("num_ids");
  const Requests requests(args, logits, token_ids);
  // Calls visit(token, bias) for each of a request's ids that is in the vocabulary.
  const auto for_each_bias = [&](int64_t p, auto visit) {
    for (int64_t i = 0, count = num_ids.count_or_all(p, token_ids.shape[1]); i < count; ++i) {
      if (const int64_t token = token_ids(p, i); token >= 0 && token < logits.shape[1]) visit(token, bias(p, i));
    }
  };
  std::vector<bool> listed(logits.shape[1]);
  int64_t bytes = 0;
  requests.for_each([&](int64_t b, int64_t p) {
    for_each_bias(p, [&](int64_t token, float value) {
      if (listed[token]) refuse("token_ids[", p, "] lists token ", token, " twice");
      if (!(value < kInf)) refuse("bias[", p, "] is ", value, " for token ", token, " but must be finite or -inf");
      listed[token] = true;
      bytes += 64 * requests.sampling(b).count;
    });
    for_each_bias(p, [&](int64_t token, float) { listed[token] = false; });
  });
  if (args.check_only) return;

  parallel_for(requests.batch(), bytes, args.threads, [&](int64_t b) {
    const int64_t p = requests.param_slot(b);
    const Span rows = requests.sampling(b);
    for (int64_t j = 0; p >= 0 && j < rows.count; ++j) {
      const Row row(logits, rows.first + j);
      for_each_bias(p, [&](int64_t token, float value) { row.set(token, row.get(token) + value); });
    }
  });
}
