// Feeds rows of logits to llama.cpp's samplers, so that Python's time is no part of theirs.
#include <llama.h>

void accept_all(struct llama_sampler* chain, const int32_t* tokens, int count) {
  for (int i = 0; i < count; ++i) llama_sampler_accept(chain, tokens[i]);
}

// A chain that draws from the distribution that the step defines. A top_k of 0 and a `window` of 0 are off.
struct llama_sampler* new_chain(int window, float repetition, float frequency, float presence, int top_k,
                                float temperature, float top_p) {
  struct llama_sampler* chain = llama_sampler_chain_init((llama_sampler_chain_params){.no_perf = true});
  if (window) llama_sampler_chain_add(chain, llama_sampler_init_penalties(window, repetition, frequency, presence));
  if (top_k) llama_sampler_chain_add(chain, llama_sampler_init_top_k(top_k));
  llama_sampler_chain_add(chain, llama_sampler_init_temp(temperature));
  llama_sampler_chain_add(chain, llama_sampler_init_top_p(top_p, 1));
  llama_sampler_chain_add(chain, llama_sampler_init_dist(0));
  return chain;
}

// Samples each row, then goes on as if it had drawn `emitted`. If given, `probs` gets what each row was drawn from.
void sample_rows(struct llama_sampler* chain, llama_token_data* candidates, const float* logits, int rows, int vocab,
                 const int32_t* emitted, float* probs) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int id = 0; id < vocab; ++id) candidates[id] = (llama_token_data){id, logits[row * vocab + id], 0};
    llama_token_data_array left = {candidates, vocab, -1, false};
    llama_sampler_apply(chain, &left);
    llama_sampler_accept(chain, emitted[row]);
    for (size_t i = 0; probs && i < left.size; ++i) probs[row * vocab + left.data[i].id] = left.data[i].p;
  }
}
