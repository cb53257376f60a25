"""The byte table against each kind of tokenizer's own decoding."""

import itertools
import random

import pytest
import torch
import transformers
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

import torch_specops
from torch_specops.integrations.transformers import vocab_table

TEXT = "the cat\n\tsat  on naïve 猫 🐈 <0x41> the end"
PIECES = ["▁", "t", "h", "e", "c", "a", "▁t", "he", "▁the", "at", "▁▁"]


def llama():
    """SentencePiece's BPE with byte fallback."""
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *PIECES]
    merges = [("▁", "t"), ("h", "e"), ("▁t", "he"), ("a", "t"), ("▁", "▁")]
    return transformers.LlamaTokenizer(vocab={piece: index for index, piece in enumerate(pieces)}, merges=merges)


def unigram():
    """SentencePiece without byte fallback, where a piece that looks like a byte is only text."""
    core = Tokenizer(models.Unigram([(piece, -1.0) for piece in ["<unk>", *PIECES, "<0x41>"]], unk_id=0))
    core.pre_tokenizer, core.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, unk_token="<unk>")


def byte_level():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    return transformers.GPT2Tokenizer(vocab={letter: index for index, letter in enumerate(alphabet)}, merges=[])


def pieces_of(tokenizer):
    table = vocab_table(tokenizer)
    data = bytes(table.vocab_bytes.tolist())
    return [data[start:end] for start, end in itertools.pairwise(table.vocab_offsets.tolist())]


def continuation(tokenizer, token_ids):
    """The tokenizer's own text for tokens that follow an "a"."""
    text = tokenizer.decode([tokenizer.convert_tokens_to_ids("a"), *token_ids], skip_special_tokens=True)
    return text.removeprefix("a")


@pytest.mark.parametrize("build", [llama, unigram, byte_level])
def test_a_text_with_special_and_added_tokens_decodes_as_the_tokenizer_does(build):
    tokenizer = build()
    before = pieces_of(tokenizer)
    tokenizer.add_tokens(["<tool call>", "犬", AddedToken("<|turn|>", special=True)])
    pieces = pieces_of(tokenizer)
    assert pieces == [*before, b"<tool call>", "犬".encode(), b""]
    token_ids = tokenizer.encode(f"{TEXT}<|turn|>犬 the<tool call>")
    assert b"".join(pieces[token] for token in token_ids).decode() == continuation(tokenizer, token_ids)


def test_byte_fallback_gives_raw_bytes():
    assert pieces_of(llama())[:259] == [b""] * 3 + [bytes([byte]) for byte in range(256)]


def test_every_token_of_the_real_vocabulary_decodes_as_the_tokenizer_does(real):
    tokenizer = real[1]
    pieces, choices = pieces_of(tokenizer), random.Random(0).choices
    runs = [[token] for token in range(len(tokenizer))] + [choices(range(300), k=8) for _ in range(500)]
    ours = [b"".join(pieces[token] for token in run).decode(errors="replace") for run in runs]
    assert ours == tokenizer.backend_tokenizer.decode_batch(runs, skip_special_tokens=True)


def test_check_stop_finds_a_character_that_is_split_over_tokens():
    tokenizer = llama()
    new_tokens, zero = torch.tensor([tokenizer.encode("at猫 the", add_special_tokens=False)]), torch.tensor([0])
    stop = torch_specops.check_stop(
        new_tokens,
        torch.tensor([new_tokens.shape[1]]),
        *(zero, zero, torch.tensor([99]), torch.tensor([[-1]])),
        **torch_specops.pack_stop_strings([["猫"]])._asdict(),
        **vocab_table(tokenizer)._asdict(),
        tokens=zero[None],
        lengths=zero,
    )
    assert tokenizer.decode(new_tokens[0, : stop.num_kept]) == "at猫"
