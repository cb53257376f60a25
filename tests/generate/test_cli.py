"""`python -m torch_specops generate`, mostly in this process and on a tiny model."""

import json
import re
import subprocess
import sys

import pytest
import transformers

from tests.generate.models import EOS, PROMPTS, tiny_model
from torch_specops.cli import main
from torch_specops.decoding import DraftModel, DraftPolicy, TreePolicy, generate

SCHEMA = json.dumps({"description": "é", "enum": ["ab"]}, indent=2, ensure_ascii=False)


@pytest.fixture
def cli(tiny_folder, capfd):
    def run(*flags, prompts=("a",)):
        capfd.readouterr()
        code = main(["generate", "--model", tiny_folder, *(f"--prompt={prompt}" for prompt in prompts), *flags])
        return code, *capfd.readouterr()

    return run


def lines_of(result):
    code, out, err = result
    assert (code, err) == (0, "")
    return [json.loads(line) for line in out.splitlines()]


def test_the_default_model_runs_in_a_process_of_its_own():
    flags = ["--chat", "--prompt", "What is the capital of France?", "--stop", " is", "--json"]
    result = subprocess.run([sys.executable, "-m", "torch_specops", "generate", *flags], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    line = json.loads(result.stdout)
    assert (line["text"], line["finish_reason"], len(line["token_ids"])) == ("The capital of France", "stop", 5)


@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        ("--min-tokens 9 --stop aa --stop b", {"min_tokens": 9, "stop": ["aa", "b"]}),
        ("--temperature 2 --seed 7 --top-k 5", {"temperature": 2, "seed": 7, "top_k": 5}),
        ("--temperature 2 --seed 7 --top-p .7 --min-p .2", {"temperature": 2, "seed": 7, "top_p": 0.7, "min_p": 0.2}),
        ("--repetition-penalty 2 --frequency-penalty -1", {"repetition_penalty": 2, "frequency_penalty": -1}),
        (
            "--presence-penalty 2 --logit-bias 1=3 --logit-bias 2=-inf",
            {"presence_penalty": 2, "logit_bias": {1: 3, 2: -1e9}},
        ),
        ("--allowed-ids 0 1 --bad-word aa", {"allowed_ids": [0, 1], "bad_words": ["aa"]}),
        ("--allowed-ids 0 --num-drafts 0", {"allowed_ids": [0], "drafts": DraftPolicy(k=0)}),
        (
            "--allowed-ids 0 --num-drafts 2 --min-match 2",
            {"allowed_ids": [0], "drafts": DraftPolicy(k=2, min_n=2)},
        ),
        ("--allowed-ids 0 --min-match 1", {"allowed_ids": [0], "drafts": DraftPolicy()}),
        ("--drafter ngram --num-drafts 257", {"drafts": DraftPolicy(k=257, max_n=128)}),
        (
            "--drafter tree --num-drafts 6 --draft-cost 0 --token-cost 0",
            {"drafts": TreePolicy(k=6, draft_cost=0, token_cost=0)},
        ),
        (
            "--num-beams 3 --length-penalty 0 --early-stopping true",
            {"num_beams": 3, "length_penalty": 0, "early_stopping": True},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_flags_reach_generate(cli, tiny, flags, settings):
    lines = lines_of(cli("--json", "--max-tokens=20", *flags.split(), prompts=PROMPTS))
    keys = ("text", "token_ids", "finish_reason", "steps", "num_drafted")
    expected = generate(*tiny, PROMPTS, max_tokens=20, **settings)
    assert [[line[key] for key in keys] for line in lines] == [[getattr(one, key) for key in keys] for one in expected]


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--num-drafts 3 --draft-children 2 --draft-pass-cost 0", {"k": 3, "num_children": 2, "pass_cost": 0}),
        ("--draft-verify rejection", {"rejection": True}),
        ("--draft-verify block", {"block": True}),
    ],
)
def test_a_draft_model_gets_its_flags(cli, tiny, tiny_folder, monkeypatch, flags, options):
    sources, start = [], DraftModel.start
    monkeypatch.setattr(DraftModel, "start", lambda self, *rest: sources.append(self) or start(self, *rest))
    (line,) = lines_of(
        cli("--json", "--max-tokens=9", "--min-tokens=9", f"--draft-model={tiny_folder}", *flags.split())
    )
    assert sources == [DraftModel(sources[0].model, tokenizer=sources[0].tokenizer, **options)]
    assert line["token_ids"] == generate(*tiny, ["a"], min_tokens=9, max_tokens=9)[0].token_ids
    assert line["num_accepted"] > 0


def test_compile_reaches_generate(cli, monkeypatch):
    steps = []
    monkeypatch.setattr("torch_specops.decoding.speculate.compiled", lambda step: steps.append(step) or step)
    lines_of(cli("--json", "--max-tokens=2", "--compile"))
    assert [step.__name__ for step in steps] == ["speculative_step"]


def test_json_has_logprobs_and_beams(cli, tiny):
    (line,) = lines_of(
        cli("--json", "--max-tokens=2", "--logprobs", "--prompt-logprobs", "--top-logprobs=2", prompts=["ab"])
    )
    (expected,) = generate(*tiny, ["ab"], max_tokens=2, logprobs=True, prompt_logprobs=True)
    assert line["prompt_logprobs"] == [None, expected.prompt_logprobs[1].logprob]
    assert line["logprobs"] == [entry.logprob for entry in expected.logprobs]
    assert line["ranks"] == [1, 1]
    assert [next(iter(top)) for top in line["top_logprobs"]] == list(map(str, line["token_ids"]))
    (line,) = lines_of(cli("--json", "--max-tokens=4", "--num-beams=3", "--n-best=2"))
    assert line["score"] == line["beams"][0]["score"] > line["beams"][1]["score"]


def test_a_pipe_gets_only_the_text(cli):
    code, out, err = cli("--allowed-ids", "0", "--max-tokens=12", "--compare", "--drafter=ngram")
    assert (code, out) == (0, "a" * 12 + "\n")
    assert re.fullmatch(
        r"12 tokens, 3.00 per step, .* 8 of 8 drafts accepted\n.*1.00 per step.*\n.*same tokens.\n", err
    )


def test_unseeded_commands_differ_but_both_runs_of_a_comparison_agree(cli):
    first, second = (cli("--temperature=9", "--min-tokens=30", "--max-tokens=30", "--compare") for _ in range(2))
    assert first[1] != second[1] and first[2].endswith("the same tokens.\n")


def test_a_terminal_streams_and_highlights_accepted_drafts(cli, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    _, out, _ = cli("--allowed-ids", "0", "--max-tokens=7", "--min-match=3")
    assert sorted(set(re.findall(r"step (\d)", out))) == ["1", "2", "3", "4"]
    assert out.endswith("aaa" + "\x1b[1;32ma\x1b[0m" * 3 + "a\n")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_schema_saved_on_windows_works(cli, tmp_path, encoding):
    path = tmp_path / "schema.json"
    path.write_bytes(SCHEMA.replace("\n", "\r\n").encode(encoding))
    (line,) = lines_of(cli("--json", f"--json-schema={path}"))
    assert (line["text"], line["token_ids"][-1]) == ('"ab"', EOS)


def assert_one_line(result, message):
    code, out, err = result
    assert (code, out) == (1, "")
    assert re.fullmatch(f"error: .*{message}.*\n", err)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not valid JSON"),
        (b'{"type": "object",}', "not valid JSON.* line 1"),
        (b"[1]", "must be a JSON object"),
        (SCHEMA.encode("cp1252"), "save it as UTF-8"),
        (b'{"type": "nonsense"}', "cannot be used.*nonsense"),
        (b'{"$ref": "#/missing"}', "cannot be used"),
        (b'{"type": "string", "pattern": "("}', "cannot be used"),
        (b"false", "cannot be used"),
        (b'{"$schema": 4}', "must be a string"),
        (b'{"anyOf": [{"$ref": "#"}, {}]}', "refers to itself"),
        pytest.param(b'{"not":' * 900 + b"{}" + b"}" * 900, "nested more than 64 deep", id="deep"),
    ],
)
def test_a_bad_schema_gets_one_line(cli, tmp_path, content, message):
    (tmp_path / "schema.json").write_bytes(content)
    assert_one_line(cli(f"--json-schema={tmp_path}/schema.json"), message)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--prompt="], "prompt 2 is empty"),
        (["--prompt=" + "a" * 3000], "prompt 2 is too long: it has 3000 tokens"),
        (["--json-schema=missing.json"], "cannot read the schema missing.json"),
        (["--model=/no/such/model"], "cannot load the model '/no/such/model': there is no such folder"),
        (["--model=./missing"], "there is no such folder"),
        ([f"--model={__file__}"], "it is a file"),
        (["--model=."], "has no config.json"),
        (["--draft-model=./missing"], "'./missing': there is no such folder"),
        (["--draft-verify=block"], "--draft-verify is only for --draft-model"),
        (["--draft-model=x", "--draft-verify=block", "--draft-children=8"], "--draft-verify takes chains"),
        (["--drafter=tree", "--min-match=2"], "--min-match is only for --drafter ngram"),
        (["--num-drafts=257"], "at most 256 drafts: lower --num-drafts, or add --drafter ngram"),
        (["--batch-size=0"], "--batch-size must be at least 1"),
        (["--chat-template-kwargs={a}"], "not valid JSON"),
        (["--num-beams=2", "--length-penalty=20"], "length_penalty must be between"),
        (["--device=toaster"], "cannot use --device toaster"),
        (["--device=meta"], "no kernels for 'meta'"),
        (["--temperature=-1"], "temperature must be at least 0"),
        (["--num-drafts=-1"], "number of drafts"),
        (["--logit-bias=a=1"], "takes a token id and a number"),
        (["--num-beams=2", "--num-drafts=3"], "cannot be combined with drafts"),
        (["--compare", "--json"], "cannot be combined"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_one_line(cli, flags, message):
    assert_one_line(cli(*flags), message)


def test_an_encoder_decoder_gets_one_line(cli, tmp_path):
    transformers.BartConfig().save_pretrained(tmp_path)
    assert_one_line(cli(f"--model={tmp_path}"), "encoder-decoder")


def test_a_folder_without_a_tokenizer_gets_one_line(cli, tmp_path):
    transformers.GPT2Config().save_pretrained(tmp_path)
    assert_one_line(cli(f"--model={tmp_path}"), "tokenizer")


def test_a_missing_extra_gets_one_line(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert_one_line(cli(), re.escape('pip install ".[demo]"'))


def test_a_model_that_cannot_take_drafts_says_so_once(cli, tiny, monkeypatch):
    monkeypatch.setattr("torch_specops.cli.generate.load", lambda name, device: (tiny_model("rwkv"), tiny[1]))
    code, _, err = cli("--max-tokens=3", "--json", prompts=("a", "b"))
    assert code == 0
    assert re.fullmatch(r".*warning: .* cannot roll back the state of Rwkv\w+, so it decodes without drafts\n", err)
    assert cli("--max-tokens=3", "--json", "--num-drafts=0")[::2] == (0, "")


def test_processed_logprobs_of_a_forced_text_are_zero(cli):
    (line,) = lines_of(cli("--json", "--logprobs", "--processed-logprobs", "--top-logprobs=2", "--choice=a"))
    assert (line["logprobs"], line["top_logprobs"]) == ([0, 0], [{"0": 0}, {str(EOS): 0}])
