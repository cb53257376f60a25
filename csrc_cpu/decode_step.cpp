// The step's last stage: walk each request's tree, stop, and append. For each request it calls
// with_request(b, p, rows, tree, walk), which calls walk(judge), and judge(j, entry) gives the `Verdict` of sampling
// row j. `entry` is its token's place in the outputs, or -1 past the stop. Whether the history is overrun depends on
// the tokens, so all but the append also runs when only checking.
template <class WithRequest>
void finish_step(const Args& args, const Requests& requests, const Context& context, int64_t bytes,
                 WithRequest with_request) {
  const StopTables stop_tables(args);
  int32_t *new_tokens = args.filled("new_tokens", -1), *path = args.filled("path", -1);
  int32_t* status = args.filled("status", 0);
  const Stops stops(args);

  parallel_for(requests.batch(), bytes, args.threads, [&](int64_t b) {
    const int64_t slot = context.slot(b), p = requests.table_row(b);
    if (slot < 0 || p < 0) return stops.set(b, 0, {});
    const Span rows = requests.sampling(b);
    const int64_t length = context.length(slot);
    const int64_t generated = length - std::clamp<int64_t>(context.prompt_lengths(slot), 0, length);
    Stop stop{generated >= stop_tables.max_tokens(p) ? kLength : kGoesOn};
    if (rows.count == 0) return stops.set(b, 0, stop);

    StopWalk stop_walk(stop_tables, slot, p, generated);
    const Tree tree = context.drafts.tree(b, rows);
    int32_t kept = 0;
    with_request(b, p, rows, tree, [&](auto judge) {
      for (int64_t j = 0; j >= 0;) {
        // Past the stop the walk goes on only for the status that the separate ops would give.
        const int64_t entry = stop.reason == kGoesOn ? b * (context.drafts.slots + 1) + kept : -1;
        const Verdict verdict = judge(j, entry);
        if ((status[b] = verdict.status) != kOk) break;
        if (entry >= 0) {
          new_tokens[entry] = static_cast<int32_t>(verdict.token);
          path[entry] = static_cast<int32_t>(j);
          ++kept;
          stop = stop_walk.advance(verdict.token);
        }
        j = verdict.goes_on ? tree.child(j, verdict.token) : -1;
      }
    });
    stops.set(b, kept, stop);
  });
  const auto slot_of = [&](int64_t b) { return requests.table_row(b) < 0 ? -1 : context.slot(b); };
  append(context, slot_of, args.ints("new_tokens"), args.ints("num_kept"), args);
}

// Only the rows on a request's accepted path are ever edited, cut or scored, unless block verification looks ahead.
void decode_step_(const Args& args) {
  const Floats logits = args.floats("logits");
  const Requests requests(args, logits, args.ints("seeds"));
  const Context context(args, requests);
  const Controls controls(args, requests, context, logits.shape[1]);
  const Judge judge(args, requests);
  const Scores scores(args);
  const bool scored = args.find<int64_t>("top_n");

  const auto with_request = [&](int64_t b, int64_t p, Span rows, const Tree& tree, auto walk) {
    RequestEditor editor(controls, context, b, p, tree, logits.shape[1]);
    const auto after = [&](int64_t j) { return Row(logits, std::min(rows.first + j + 1, requests.used() - 1)); };
    const auto judge_row = [&](int64_t j, Prefix* prefixes, int64_t entry = -1) -> Verdict {
      const Row raw(logits, rows.first + j), next = after(j);
      const Profile edited = editor.edited(raw, j);
      if (edited.status() != kOk) return {-1, false, edited.status()};
      const float lowest = controls.cuts.lowest_kept(edited, p, next);
      const int64_t length = context.lengths(context.slot(b));
      const Verdict verdict =
          judge(lowest > -kInf ? editor.cut(edited, raw, lowest) : edited, b, p, tree, j, length, prefixes);
      if (scored && entry >= 0 && verdict.status == kOk)
        scores.score(edited.row.is_edited() ? Profile(raw) : edited, verdict.token, next, entry);
      return verdict;
    };
    const std::vector<Verdict> settled = judge.look_ahead(b, p, tree, judge_row);
    walk([&](int64_t j, int64_t entry) {
      if (settled.empty()) return judge_row(j, nullptr, entry);
      if (scored && entry >= 0 && settled[j].status == kOk)
        scores.score(Profile(Row(logits, rows.first + j)), settled[j].token, after(j), entry);
      return settled[j];
    });
  };
  finish_step(args, requests, context, bytes_in_rows(logits, requests.used()), with_request);
}
