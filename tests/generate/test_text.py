"""Stop strings, bad words, and the text as it grows."""

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from tests.generate.models import EAGER, PLAIN, PROMPTS, padded, tiny_model
from tests.generate.scripted import says, scripted
from torch_specops import generate, vocab_table
from torch_specops.integrations.transformers import custom_generate

TURN = "?ok<|im_start|>user hi"


@pytest.mark.parametrize("options", [{"drafts": PLAIN}, {"drafts": EAGER}, {"num_beams": 2, "length_penalty": 0}])
@pytest.mark.parametrize(
    ("stop", "text"),
    [("<|im_start|>user", "ok"), ("k<|im_start|>", "o"), ("start|>u", "ok"), ("er h", "okus"), ("kuser", "okuser hi")],
)
def test_special_tokens_count_in_stop_strings(stop, text, options):
    (ours,) = generate(*says(TURN), [f"{TURN}?"], stop=[stop], max_tokens=12, **options)
    assert ours.text == text
    assert (ours.stopped_by == stop) == (stop != "kuser")


def test_custom_generate_stops_at_a_special_token_where_transformers_does():
    model, tokenizer = says(TURN)
    inputs, stop = {**padded(tokenizer, ["?"]), "max_new_tokens": 20}, ["<|im_start|>user"]
    ours = model.generate(**inputs, stop=stop, stop_tokenizer=tokenizer, custom_generate=custom_generate)
    assert ours.tolist() == model.generate(**inputs, stop_strings=stop, tokenizer=tokenizer).tolist()
    assert tokenizer.decode(ours[0]) == "?ok<|im_start|>user"


def test_the_table_has_special_tokens_on_request():
    tokenizer = says()[1]
    assert b"<|im_start|>" not in bytes(vocab_table(tokenizer).vocab_bytes.tolist())
    assert b"<|im_start|>" in bytes(vocab_table(tokenizer, special_tokens=True).vocab_bytes.tolist())


def test_text_grows_by_whole_characters_and_holds_back_what_may_be_a_stop_string():
    seen = []
    generate(
        *says("?a猫xyz<|im_start|>bc"),
        ["?"],
        stop=["xy!", "z<|im_start|>b"],
        on_step=lambda now: seen.append(now[0].text),
    )
    assert seen == ["a", "a", "a", "a猫", "a猫", "a猫", "a猫xy", "a猫xy", "a猫xy"]


def test_text_is_never_taken_back(tiny):
    seen = []
    settings = {"temperature": 1.0, "seed": 0, "stop": ["abc", "bbb"], "allowed_ids": [0, 1, 2], "min_tokens": 9}
    ours = generate(
        *tiny, PROMPTS, drafts=EAGER, on_step=lambda now: seen.append([one.text for one in now]), **settings
    )
    assert all(one.stopped_by in settings["stop"] for one in ours)
    for one, texts in zip(ours, zip(*seen, strict=True), strict=True):
        assert len(set(texts)) > 2 and sorted(texts, key=len) == list(texts)
        assert all(one.text.startswith(text) for text in texts)


@pytest.mark.parametrize(
    ("pieces", "free"), [(['"', "cat"], "cat"), (['"', "▁cat"], " cat"), (['"', "(", "cat"], "(cat")]
)
def test_a_bad_word_is_banned_in_the_middle_of_a_sentencepiece_text(pieces, free):
    vocab = ["<unk>", "<s>", "</s>", "▁", '"', "(", "c", "a", "t", "at", "cat", "▁cat"]
    merges = [("a", "t"), ("c", "at"), ("▁", "cat")]
    tokenizer = transformers.LlamaTokenizer(vocab={piece: index for index, piece in enumerate(vocab)}, merges=merges)
    model, _ = scripted(tokenizer, list(map(vocab.index, pieces)))
    assert generate(model, tokenizer, ['"'])[0].text == free
    assert generate(model, tokenizer, ['"'], bad_words=["cat"])[0].text == free.removesuffix("cat").strip()
    with pytest.raises(ValueError, match="cannot spell the bad word 'dog'"):
        generate(model, tokenizer, ['"'], bad_words=["dog"])


def test_a_tokenizer_that_marks_the_ends_of_words_is_refused():
    core = Tokenizer(models.BPE({"a": 0, "a</w>": 1, "t": 2, "t</w>": 3}, [], end_of_word_suffix="</w>"))
    core.pre_tokenizer, core.decoder = pre_tokenizers.Whitespace(), decoders.BPEDecoder()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core)
    for call in (lambda: generate(tiny_model(), tokenizer, ["at a"]), lambda: vocab_table(tokenizer)):
        with pytest.raises(ValueError, match="depends on the tokens around it"):
            call()


def test_custom_generate_gives_text_if_it_has_the_tokenizer():
    model, tokenizer = says("?ok")
    seen = []
    options = {"custom_generate": custom_generate, "on_step": lambda now: seen.append(now[0].text), "max_new_tokens": 5}
    model.generate(torch.tensor([tokenizer.encode("?")]), stop_tokenizer=tokenizer, **options)
    assert seen == ["o", "ok", "ok"]
