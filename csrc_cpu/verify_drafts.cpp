// Only the rows on the accepted path are read, unless block verification looks ahead.
void verify_drafts(const Args& args) {
  const Floats logits = args.floats("logits");
  const Ints seq_lens = args.ints("seq_lens");
  const Requests requests(args, logits, args.ints("seeds"));
  const Drafts drafts(args);
  requests.for_each([&](int64_t b, int64_t) {
    drafts.check(b, requests.sampling(b));
    seq_lens.count(b, INT32_MAX);
  });
  const Judge judge(args, requests);
  if (args.check_only) return;

  int32_t *new_tokens = args.filled("new_tokens", -1), *num_new = args.filled("num_new", 0);
  int32_t *status = args.filled("status", 0), *path = args.declared("path") ? args.filled("path", -1) : nullptr;
  const int64_t bytes = bytes_in_rows(logits, requests.used());
  requests.for_each_in_parallel(bytes, args.threads, [&](int64_t b, int64_t p, Span rows) {
    const Tree tree = drafts.tree(b, rows);
    const auto judge_row = [&](int64_t j, Prefix* prefixes) {
      return judge(Profile(Row(logits, rows.first + j)), b, p, tree, j, seq_lens(b), prefixes);
    };
    const std::vector<Verdict> settled = judge.look_ahead(b, p, tree, judge_row);
    for (int64_t j = 0; j >= 0;) {
      const Verdict verdict = settled.empty() ? judge_row(j, nullptr) : settled[j];
      if ((status[b] = verdict.status) != kOk) return;
      const int64_t entry = b * (drafts.slots + 1) + num_new[b]++;
      new_tokens[entry] = static_cast<int32_t>(verdict.token);
      if (path) path[entry] = static_cast<int32_t>(j);
      j = verdict.goes_on ? tree.child(j, verdict.token) : -1;
    }
  });
}

void verify_tree(const Args& args) { verify_drafts(args); }
