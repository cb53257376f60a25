"""A padded prompt is read by its mask, or refused."""

import pytest
import torch

from tests.generate.models import EOS, PROMPTS, tiny_tokenizer, tokens_of
from torch_specops import generate
from torch_specops.integrations.transformers import custom_generate

SIDES = pytest.mark.parametrize("side", ["left", "right"])


@SIDES
@pytest.mark.parametrize("tensors", ["pt", "np", None])
def test_a_tokenizers_output_gives_what_its_texts_give(tiny, side, tensors):
    prompts = [*PROMPTS, "</s></s>a</s>"]
    encoding = tiny[1](prompts, padding=True, padding_side=side, return_tensors=tensors)
    assert generate(*tiny, encoding, max_tokens=6) == generate(*tiny, prompts, max_tokens=6)


@SIDES
@pytest.mark.parametrize("pad", ["</s>", "<pad>"])
@pytest.mark.parametrize(
    ("texts", "length"), [(["abc", "ab"], 3), (["abc", "a"], 3), (["a"], 3), (["</s>ab</s>", "</s>a</s>"], 4)]
)
def test_padded_ids_without_their_mask_are_refused(tiny, side, pad, texts, length):
    tokenizer = tiny_tokenizer()
    tokenizer.add_special_tokens({"pad_token": pad})
    ids = tokenizer(texts, padding="max_length", max_length=length, padding_side=side, return_tensors="pt").input_ids
    message = f"prompt {len(texts)} {'begins' if side == 'left' else 'ends'} with the pad id .* attention_mask"
    for prompts in (ids, ids.numpy(), ids.tolist(), list(ids)):
        with pytest.raises(ValueError, match=message):
            generate(tiny[0], tokenizer, prompts)


@pytest.mark.parametrize("rows", [[[EOS, 0]], [[EOS, 0], [EOS, 1]], [[0, EOS], [0, 1, 2]], [[0, EOS, EOS, 1]]])
def test_a_marker_that_is_also_the_pad_id_is_kept(tiny, rows):
    assert [one.prompt_token_ids for one in generate(*tiny, rows, max_tokens=1)] == rows


@pytest.mark.parametrize(
    ("encoding", "message"),
    [
        ({"input_ids": [[0]]}, "input_ids with their attention_mask"),
        ({"input_ids": [[0]], "attention_mask": [[1]], "pixel_values": 0}, "pixel_values"),
        ({"input_ids": [0, 1], "attention_mask": [[1, 1]]}, "a 0 or a 1 for each"),
        ({"input_ids": [[0, 1]], "attention_mask": [1, 1]}, "each row of .* must be a list"),
        ({"input_ids": [[0, 1]], "attention_mask": [[1]]}, "a 0 or a 1 for each"),
        ({"input_ids": [[0, 1]], "attention_mask": [[1, 2]]}, "a 0 or a 1 for each"),
        ({"input_ids": [[0], [EOS]], "attention_mask": [[1], [0]]}, "prompt 2 is empty"),
    ],
)
def test_another_mapping_is_refused(tiny, encoding, message):
    with pytest.raises((TypeError, ValueError), match=message):
        generate(*tiny, encoding)


def test_a_tokenizers_output_for_one_text_is_one_prompt(tiny):
    assert generate(*tiny, tiny[1]("abc"), max_tokens=2) == generate(*tiny, ["abc"], max_tokens=2)


@SIDES
def test_custom_generate_needs_the_mask_too(tiny, side):
    prompts = [*PROMPTS, "</s></s>a"]
    inputs = tiny[1](prompts, padding=True, padding_side=side, return_tensors="pt", return_token_type_ids=False)
    options = {"max_new_tokens": 3, "min_new_tokens": 3, "custom_generate": custom_generate}
    expected = tokens_of(generate(*tiny, prompts, max_tokens=3, min_tokens=3))
    assert tiny[0].generate(**inputs, **options)[:, -3:].tolist() == expected
    with pytest.raises(ValueError, match="with the pad id"):
        tiny[0].generate(inputs.input_ids[:4], **options)
    assert tiny[0].generate(torch.tensor([[EOS, 0]]), **options).shape == (1, 5)
