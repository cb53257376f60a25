"""`generate --prompts`, and what reaches a terminal."""

import io
import json
import os
import re
import signal
import sys

import pytest

from tests.generate.scripted import says
from torch_specops import Settings, generate
from torch_specops.cli import generate as command
from torch_specops.cli import generate_output, generate_view, main

HOSTILE = "?a\x1b[2J\x07\x9b\rb"
# "A" counts on to "H", "?" tries to steer the terminal, and "!" thinks for ever.
MODEL = ("ABCDEFGH", HOSTILE, "!<think>xyx", "<|im_start|>F")
LINES = [
    {"id": "é\u2028", "prompt": "A"},
    {"prompt": "G", "max_tokens": None},
    {"messages": [{"role": "user", "content": "hi"}], "stop": ["H"]},
    {"prompt": "A", "choice": ["yes"], "logit_bias": {"5": 1}},
]
TEXTS = ["BCDEFGH", "H", "FG", "yes"]
CLEAN = "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in LINES)


@pytest.fixture(scope="module")
def model():
    return says(*MODEL)


@pytest.fixture
def cli(model, monkeypatch, capfd, tmp_path):
    monkeypatch.setattr(command, "load", lambda name, device: model)

    def run(*flags, file=None):
        if file is not None:
            (tmp_path / "in.jsonl").write_bytes(file.encode() if isinstance(file, str) else file)
        code = main(["generate", *flags, *([] if file is None else [f"--prompts={tmp_path}/in.jsonl"])])
        return code, *capfd.readouterr()

    return run


@pytest.fixture
def terminal(monkeypatch):
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "40", "LINES": "6"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("NO_COLOR", raising=False)


def column(out, key):
    return [json.loads(line).get(key) for line in out.splitlines()]


def without_colours(out):
    return re.sub("\x1b\\[[0-9;]*m", "", out)


def after_each_pass(monkeypatch, action):
    def decode(job, ids, real=command.decode):
        for _ in real(job, ids):
            yield
            action(job, ids)

    monkeypatch.setattr(command, "decode", decode)


@pytest.mark.parametrize(
    "file",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "\r").rstrip().encode(),
        ("\n" + CLEAN.replace("\n", " \n\t\n\ufeff")).encode(),
    ],
    ids=["clean", "BOM and CRLF", "UTF-16", "CR", "blank lines and joined files"],
)
def test_a_file_gives_the_same_results_however_it_was_saved(cli, file):
    code, out, err = cli("--json", "--batch-size=3", file=file)
    assert (code, err, column(out, "text"), column(out, "id")[0]) == (0, "", TEXTS, LINES[0]["id"])


def test_stdin_as_text_with_flags_as_the_lines_defaults(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    code, out, _ = cli("--prompts=-", "--regex=[A-H]{1,2}", "--stop=C")
    assert (code, out) == (0, "--- line 1\nB\n--- line 2\nH\n--- line 3\nFG\n--- line 4\nyes\n")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"prompt": "a",}', "not valid JSON at column 16"),
        (b"Hello", "each line must be one JSON object"),
        (b'["a"]', "each line must be one JSON object"),
        (b"[" * 100_000, "nested too deep"),
        (b'{"prompt": "caf\xe9"}', "save it as UTF-8"),
        (b'{"prompt": "\\ud800"}', "not valid UTF-8"),
        (b'{"prompt": ""}', "is empty"),
        (b'{"prompt": "a", "prompt": "b"}', "there twice"),
        (b'{"prompt": "a", "id": NaN}', "not JSON"),
        (b'{"prompt": "a", "max_tokens": 1.5}', "must be an integer"),
        (b'{"prompt": "a", "seed": 1e18}', "must be an integer"),
        (b'{"top_k": 1}', 'either "prompt" or "messages"'),
        (b'{"messages": "a"}', '"messages" must be a list'),
        (b'{"messages": [{"role": "robot", "content": "a"}]}', "no robots"),
        (b'{"prompt": "a", "max_new_tokens": 1}', 'did you mean "max_tokens"'),
        (b'{"prompt": "a", "temperature": "hot"}', "temperature must be a number"),
        (b'{"prompt": "a", "chat": "no"}', "chat must be"),
        (b'{"prompt": "a", "logit_bias": {"a": 1}}', "token id in logit_bias"),
        (b'{"prompt": "a", "regex": "(\\u001b"}', "regex cannot be used"),
        (b'{"prompt": "%s"}' % (b"a" * 3000), "is too long"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_named_before_any_work(cli, monkeypatch, line, message):
    after_each_pass(monkeypatch, lambda job, ids: pytest.fail("the model ran"))
    code, out, err = cli("--batch-size=1", file=b'{"prompt": "A"}\n\n' + line)
    assert (code, out) == (1, "")
    assert re.fullmatch(f"error: (?=.*line 3)[ -~]*{message}[ -~]*\n", err)


def test_results_are_written_in_order_as_they_finish(cli, monkeypatch):
    written, seen, real = [], [], generate_output.Writer._write
    monkeypatch.setattr(
        generate_output.Writer, "_write", lambda self, index: written.append(index) or real(self, index)
    )
    after_each_pass(monkeypatch, lambda job, ids: seen.append((list(ids), len(written))))
    file = "\n".join(f'{{"prompt": "{letter}"}}' for letter in "HFGG")
    _, out, _ = cli("--json", "--batch-size=3", "--num-drafts=0", file=file)
    assert column(out, "line") == [1, 2, 3, 4]
    assert seen == [([0, 1, 2], 1), ([0, 1, 2], 1), ([0, 1, 2], 3), ([3], 3), ([3], 4)]


@pytest.fixture
def interruptible():
    """A shell starts its background jobs with SIGINT ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def test_an_interrupt_keeps_what_was_finished(cli, monkeypatch, interruptible):
    after_each_pass(monkeypatch, lambda job, ids: job.completions[0].steps == 3 and signal.raise_signal(signal.SIGINT))
    code, out, err = cli("--json", "--num-drafts=0", file=CLEAN)
    assert (code, column(out, "line"), column(out, "text")) == (130, [2, 3], TEXTS[1:3])
    assert err == "interrupted: 2 of 4 prompts were finished\n"


def test_an_interrupt_neither_splits_nor_repeats_a_line(cli, monkeypatch, interruptible):
    def interrupted(text):
        print(text[:9], end="")
        os.kill(os.getpid(), signal.SIGINT)
        print(text[9:])

    monkeypatch.setattr(generate_output, "print", interrupted, raising=False)
    code, out, _ = cli("--json", "--batch-size=1", file=CLEAN)
    assert (code, column(out, "text")) == (130, TEXTS[:1])


def test_a_prompt_that_fails_spares_the_others(cli):
    code, out, err = cli("--json", file='{"prompt": "A", "choice": ["a"], "bad_words": ["a"]}\n{"prompt": "F"}')
    assert (code, column(out, "finish_reason"), column(out, "text")) == (1, ["error", "stop"], ["", "GH"])
    assert err == f"error: {column(out, 'error')[0]}\n" and err.startswith("error: line 1 cannot go on")


def test_the_bar_is_on_stderr_and_the_results_on_stdout(cli, terminal):
    _, out, err = cli("--json", "--batch-size=2", file=CLEAN)
    assert column(out, "text") == TEXTS
    assert {"0/4", "2/4", "4/4"} <= set(re.findall(r"\d/4", err))


@pytest.mark.parametrize("flags", [[], ["--json"], ["--logprobs"], ["--num-beams=2", "--length-penalty=0"]])
@pytest.mark.parametrize("on_terminal", [False, True])
def test_a_models_output_is_never_a_control_code(cli, request, flags, on_terminal):
    if on_terminal:
        request.getfixturevalue("terminal")
    code, out, _ = cli(f"--prompt={HOSTILE}?", "--max-tokens=12", *flags)
    out = without_colours(out)
    assert code == 0 and "[2J" in out
    assert not re.search("\x1b\\[2J|[\x07\x9b]|\rb", out)
    if flags == ["--json"]:
        assert column(out, "text") == [HOSTILE[1:]]


def test_the_live_view_reads_no_more_than_fills_the_screen(cli, terminal, monkeypatch):
    counts, real = [], generate_view.highlighted
    monkeypatch.setattr(generate_view, "highlighted", lambda ids, *rest: counts.append(len(ids)) or real(ids, *rest))
    assert without_colours(cli("--prompt=x", "--max-tokens=600")[1]).count("yx") > 100
    assert max(counts) == 4 * 40


@pytest.mark.parametrize(
    ("flags", "prompt", "settings"),
    [
        (["--thinking-budget=3", "--choice=no", "--choice=yes"], "!", {"thinking_budget": 3, "choice": ["no", "yes"]}),
        (["--thinking-markers", "B", "D", "--regex=z"], "A", {"thinking_markers": ("B", "D"), "regex": "z"}),
        (["--system=S"], "A", {"system": "S"}),
        (
            ['--chat-template-kwargs={"enable_thinking": false}'],
            "A",
            {"chat_template_kwargs": {"enable_thinking": False}},
        ),
    ],
)
def test_flags_reach_generate(cli, model, flags, prompt, settings):
    (expected,), line = (
        generate(*model, [prompt], **settings),
        json.loads(cli("--json", f"--prompt={prompt}", *flags)[1]),
    )
    keys = ("text", "answer", "prompt_token_ids")
    assert [line.get(key) for key in keys] == [getattr(expected, key) for key in keys]


def test_a_grammar_saved_on_windows_works(cli, tmp_path):
    (tmp_path / "a.ebnf").write_bytes('# A comment\r\nroot ::= word\r\nword ::= "é"\r\n'.encode("utf-8-sig"))
    assert cli("--prompt=A", f"--ebnf={tmp_path}/a.ebnf")[:2] == (0, "é\n")


def test_only_a_typed_flag_overrides_the_generation_config(cli, model, monkeypatch):
    monkeypatch.setattr(model[0].generation_config, "max_new_tokens", 2)
    runs = [[], ["--generation-config"], ["--generation-config", f"--max-tokens={Settings.max_tokens}"]]
    assert [cli("--prompt=A", *flags)[1] for flags in runs] == ["BCDEFGH\n", "BC\n", "BCDEFGH\n"]


def test_a_cut_without_a_temperature_gets_one_warning(cli):
    code, _, err = cli("--json", "--top-p=0.9", file=CLEAN)
    assert (code, err) == (0, "warning: top_p has no effect without a temperature: the default of 0 is greedy\n")


def test_a_tables_whole_floats_are_integers_and_a_line_can_leave_the_chat(cli):
    _, out, _ = cli("--json", "--system=S", file='{"prompt": "A", "max_tokens": 2.0, "chat": false}\n{"prompt": "A"}')
    assert column(out, "text") == ["BC", "FGH"]


def test_a_comparison_of_no_tokens_reports_only_the_failure(cli):
    code, _, err = cli("--prompt=A", "--choice=a", "--bad-word=a", "--compare")
    assert code == 1 and "cannot go on" in err and "as fast" not in err


def test_a_prompts_samples_are_numbered_and_stay_in_one_batch(cli, model, monkeypatch):
    batches, decode = [], command.decode
    monkeypatch.setattr(command, "decode", lambda job, ids: batches.append(ids) or decode(job, ids))
    file = '{"prompt": "A", "id": 7}\n{"prompt": "G", "n": 1}\n{"prompt": "B", "n": 2}\n'
    flags = ["--n=3", "--temperature=30", "--seed=1", "--max-tokens=4", "--batch-size=2", "--json"]
    code, out, _ = cli(*flags, file=file)
    lines = [json.loads(line) for line in out.splitlines()]
    assert (code, batches) == (0, [range(4), range(4, 6)])
    assert [(one["line"], one.get("sample")) for one in lines] == [(1, 1), (1, 2), (1, 3), (2, None), (3, 1), (3, 2)]
    samples = generate(*model, ["A"], n=3, temperature=30, seed=1, max_tokens=4)
    assert [one["token_ids"] for one in lines[:3]] == [one.token_ids for one in samples]
    assert "--- prompt 1, sample 2\n" in cli("--prompt=A", *flags[:-1])[1]


@pytest.mark.parametrize("as_json", [[], ["--json"]])
@pytest.mark.parametrize(
    ("flags", "expected", "said"),
    [
        ("--regex=[B-H]{5} --max-tokens=3", 1, "error: prompt 1 was cut by max_tokens, and its regex.* unfinished"),
        ("--regex=B|z{9} --max-tokens=3 --num-beams=2 --n-best=2", 1, "^error: prompt 1, beam 2 was cut .* unfinished"),
        ("--choice=BCD --stop=C", 1, "error: .* by a stop string, and its choice.* unfinished"),
        ("--json-schema=FOLDER/a.json --max-tokens=3", 1, "error: .* JSON schema.* unfinished"),
        ("--ebnf=FOLDER/a.ebnf --max-tokens=1", 1, "error: .* EBNF grammar.* unfinished"),
        ("--ebnf=FOLDER/a.ebnf --max-tokens=2", 0, "warning: .* cut by max_tokens, though"),
        ("--regex=[B-H]+ --max-tokens=3", 0, "warning: .* cut by max_tokens, though"),
        ("--json-schema=FOLDER/a.json --max-tokens=6", 0, "warning: .* cut by max_tokens, though"),
        ("--choice=BC --min-tokens=3", 0, r"warning: .* its grammar after 2 tokens, short of min_tokens \(3\)"),
        ("--choice=BC --min-tokens=2", 0, None),
        ("--max-tokens=3", 0, None),
    ],
)
def test_an_output_that_was_cut_short_is_named(cli, tmp_path, flags, expected, said, as_json):
    (tmp_path / "a.json").write_text('{"const": "text"}')
    (tmp_path / "a.ebnf").write_text('root ::= "BC" "D"*')
    code, out, err = cli("--prompt=A", *(flag.replace("FOLDER", str(tmp_path)) for flag in flags.split()), *as_json)
    assert code == expected and out.strip()
    assert re.search(said, err) if said else not re.search("warning|error", err)


def test_an_open_thought_is_an_unfinished_document(cli):
    code, _, err = cli("--prompt=!", "--thinking-budget=99", "--regex=.*", "--max-tokens=5")
    assert code == 1 and "unfinished" in err


def test_a_score_that_is_not_finite_is_null(cli, monkeypatch):
    broken = says(*MODEL)
    broken[0].lm_head.weight.data[3] = float("nan")
    monkeypatch.setattr(command, "load", lambda name, device: broken)
    _, out, _ = cli("--prompt=AB", "--json", "--prompt-logprobs", "--top-logprobs=1")
    assert json.loads(out, parse_constant=pytest.fail)["prompt_logprobs"] == [None, None]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("flag", "text"), [("ebnf", "root ::= “a”"), ("json-schema", "{“type”: “null”}"), ("prompts", "{“prompt”: “a”}")]
)
def test_curly_quotes_are_named(cli, tmp_path, flag, text, encoding):
    (tmp_path / "file").write_text(text + "\r\n", encoding)
    code, _, err = cli(f"--{flag}={tmp_path}/file", *["--prompt=A"] * (flag != "prompts"))
    assert code == 1 and "left double quotation mark" in err
