"""The grammar ops on masks that xgrammar and llguidance really fill, against those libraries' own answers."""

import llguidance
import llguidance.torch
import pytest
import torch
import xgrammar

import torch_specops as specops
from tests.peers.draws import seeded, seeds

# No multiple of 32, and with tokens that span several of the grammar's symbols.
TOKENS = [*(bytes([byte]) for byte in range(256)), b"12", b"1,", b",2", b"[1", b"3]", b"true", b"<eos>"]
VOCAB, EOS, K = len(TOKENS), len(TOKENS) - 1, 5
PATTERN = r"\[[0-9]{1,2}(,[0-9]{1,2}){7,}\]"


class XGrammar:
    apply = staticmethod(xgrammar.apply_token_bitmask_inplace)

    def __init__(self):
        tokenizer = xgrammar.TokenizerInfo(TOKENS, stop_token_ids=[EOS])
        self.matcher = xgrammar.GrammarMatcher(xgrammar.GrammarCompiler(tokenizer).compile_regex(PATTERN))
        self.fill, self.accept = self.matcher.fill_next_token_bitmask, self.matcher.accept_token

    def count_valid(self, tokens):
        count = next((index for index, token in enumerate(tokens) if not self.accept(token)), len(tokens))
        self.matcher.rollback(count)
        return count


class LLGuidance:
    apply = staticmethod(llguidance.torch.apply_token_bitmask_inplace)

    class Tokenizer:
        eos_token_id, bos_token_id, tokens, special_token_ids = EOS, None, TOKENS, (EOS,)

        def __call__(self, text):
            return list(text if isinstance(text, bytes) else text.encode())

    def __init__(self):
        tokenizer = llguidance.LLTokenizer(llguidance.TokenizerWrapper(self.Tokenizer()))
        self.matcher = llguidance.LLMatcher(tokenizer, llguidance.LLMatcher.grammar_from_regex(PATTERN))
        self.accept, self.count_valid = self.matcher.consume_token, self.matcher.validate_tokens

    def fill(self, bitmask, row):
        llguidance.torch.fill_next_token_bitmask(self.matcher, bitmask, row)


libraries = pytest.mark.parametrize("library", [XGrammar, LLGuidance])


@pytest.fixture(autouse=True)
def uncompiled():
    """llguidance wraps its tensor code in `torch.compile`, which would cost more than all of these tests."""
    with torch.compiler.set_stance("force_eager"):
        yield


def filled_step(library, rng, batch=12):
    """Drafts, masks filled as an engine fills them, and how many drafts of each request the library accepts."""
    bitmask = torch.full((batch * (K + 1), -(-VOCAB // 32)), -1, dtype=torch.int32)
    drafts, valid = [], []
    for request in range(batch):
        grammar = library()
        grammar.accept(ord("["))
        good = [TOKENS.index(token) for token in (b"1,", b"12", b",2", b"7", b",")]
        drafts.append([token if rng.random() < 0.8 else rng.randrange(32, EOS) for token in good])
        valid.append(grammar.count_valid(drafts[-1]))
        for j in range(valid[-1] + 1):
            grammar.fill(bitmask, request * (K + 1) + j)
            assert j == valid[-1] or grammar.accept(drafts[-1][j])
    return torch.tensor(drafts), bitmask, torch.arange(batch + 1) * (K + 1), valid


@seeds
@libraries
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_masked_logits_match(seed, library, dtype):
    _, bitmask, cu_rows, _ = filled_step(library, seeded(seed))
    ours = torch.randn(len(bitmask), VOCAB).to(dtype)
    theirs = ours.clone()
    specops.apply_grammar_bitmask_(ours, cu_rows, bitmask, cu_rows[:-1])
    library.apply(theirs, bitmask)
    assert torch.equal(ours, theirs) and ours.isinf().any()


@seeds
@libraries
def test_we_count_the_drafts_that_the_matcher_accepts(seed, library):
    drafts, bitmask, cu_rows, valid = filled_step(library, seeded(seed))
    assert specops.grammar_reject_drafts(drafts, drafts, bitmask, cu_rows[:-1]).tolist() == valid
    assert len(set(valid)) > 1


@pytest.mark.filterwarnings("ignore:.*bitmask")
@pytest.mark.parametrize(("library", "banned"), [(XGrammar, 0), (LLGuidance, 8)])
def test_difference_xgrammar_allows_the_tokens_past_the_masks_last_word(library, banned):
    ours, theirs, bitmask = torch.zeros(1, 40), torch.zeros(1, 40), torch.tensor([[-1]], dtype=torch.int32)
    specops.apply_grammar_bitmask_(ours, torch.tensor([0, 1]), bitmask, torch.tensor([0]))
    library.apply(theirs, bitmask)
    assert (ours.isinf().sum(), theirs.isinf().sum()) == (8, banned)
