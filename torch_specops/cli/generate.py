"""`python -m torch_specops generate`: reads the flags, loads the model and decodes."""

import argparse
import contextlib
import dataclasses
import importlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from torch_specops.cli import CommandError
from torch_specops.cli.device import usable_device
from torch_specops.decoding import DraftPolicy, Settings, generate
from torch_specops.decoding.vocab import token_bytes
from torch_specops.limits import MAX_N

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_EARLY_STOPPING = {"false": False, "true": True, "never": "never"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def setting(group: Any, flag: str, kind: type, text: str) -> None:
        default = getattr(Settings, flag.removeprefix("--").replace("-", "_"))
        metavar = "N" if kind is int else "X"
        group.add_argument(flag, type=kind, default=default, metavar=metavar, help=f"{text} (default: {default})")

    def repeatable(group: Any, flag: str, metavar: str, text: str, **options: Any) -> None:
        group.add_argument(flag, action="append", metavar=metavar, help=f"{text}; repeatable", **options)

    repeatable(parser, "--prompt", "TEXT", "the text to continue", required=True)
    parser.add_argument("--chat", action="store_true", help="send each prompt as a user's turn in the chat template")
    parser.add_argument(
        "--model", default=DEFAULT_MODEL, metavar="NAME", help="a name or folder (default: %(default)s)"
    )
    parser.add_argument("--device", default="cpu", help="cpu (in fp32), cuda or npu (default: cpu)")
    parser.add_argument("--compile", action="store_true", help="run the ops of each step as one graph")

    group = parser.add_argument_group("stopping")
    setting(group, "--max-tokens", int, "the longest output")
    setting(group, "--min-tokens", int, "tokens before anything else may stop the output")
    repeatable(group, "--stop", "TEXT", "end before this string", default=[])

    group = parser.add_argument_group("sampling")
    setting(group, "--temperature", float, "0 is greedy")
    setting(group, "--top-k", int, "keep this many tokens; 0 keeps all")
    setting(group, "--top-p", float, "keep this much of the probability")
    setting(group, "--min-p", float, "cut tokens below this fraction of the likeliest")
    group.add_argument("--seed", type=int, metavar="N", help="the same for every prompt (default: random)")

    group = parser.add_argument_group("controls")
    setting(group, "--repetition-penalty", float, "for tokens of the prompt and the output")
    setting(group, "--frequency-penalty", float, "for each time that a token is in the output")
    setting(group, "--presence-penalty", float, "once for a token that is in the output")
    repeatable(group, "--bad-word", "TEXT", "ban this text's tokens", dest="bad_words", default=[])
    repeatable(group, "--logit-bias", "ID=X", "add X to a token's logit", default=[])
    group.add_argument("--allowed-ids", type=int, nargs="+", action="extend", metavar="ID", help="ban all other tokens")
    group.add_argument("--json-schema", type=Path, metavar="FILE", help="emit only JSON that fits this schema")

    group = parser.add_argument_group("drafts")
    group.add_argument(
        "--num-drafts",
        type=int,
        metavar="N",
        help=f"the most for a step; 0 is no speculation (default: {DraftPolicy.k})",
    )
    group.add_argument(
        "--min-match",
        type=int,
        default=DraftPolicy.min_n,
        metavar="N",
        help="withhold drafts whose match is shorter than this (default: %(default)s)",
    )

    group = parser.add_argument_group("beam search (no sampling, no drafts)")
    setting(group, "--num-beams", int, "above 1, search with this many beams")
    setting(group, "--length-penalty", float, "the power of the length that divides a score")
    setting(group, "--n-best", int, "how many hypotheses to return")
    group.add_argument(
        "--early-stopping", choices=_EARLY_STOPPING, default="false", help="as in transformers (default: false)"
    )

    group = parser.add_argument_group("output")
    group.add_argument("--json", action="store_true", help="print one JSON line for each prompt and nothing else")
    group.add_argument("--logprobs", action="store_true", help="score the output's tokens")
    group.add_argument("--prompt-logprobs", action="store_true", help="score the prompt's tokens")
    setting(group, "--top-logprobs", int, "likeliest tokens to list with each score")
    group.add_argument("--compare", action="store_true", help="decode again without drafts, and show both speeds")


def run(args: argparse.Namespace) -> int:
    with _reported():
        settings = _settings(args)
    for package in ("transformers", "rich", *(["xgrammar", "jsonschema"] if args.json_schema else [])):
        try:
            importlib.import_module(package)
        except ImportError as error:
            remedy = 'install the demo extra: in a clone of torch-specops, pip install ".[demo]"'
            raise CommandError(f"generate needs {package} ({error}); {remedy}") from None
    from torch_specops.cli import generate_view as view

    model, tokenizer = load(args.model, usable_device(args.device))
    pieces = token_bytes(tokenizer)

    def timed(**changes: Any) -> view.Run:
        with _reported(), view.streaming(pieces, enabled=not args.json) as on_step:
            start = time.perf_counter()
            completions = generate(model, tokenizer, args.prompt, chat=args.chat, on_step=on_step, **settings | changes)
            return view.Run(completions, time.perf_counter() - start)

    result = timed()
    if args.json:
        view.print_json(result.completions)
        return 0
    view.print_text(result.completions, pieces)
    view.print_speed(result)
    if args.compare:
        view.print_comparison(result, timed(drafts=DraftPolicy(k=0)))
    return 0


def load(name: str, device: torch.device) -> tuple[Any, Any]:
    """A model and its tokenizer: in fp32 on a CPU, elsewhere in the checkpoint's own dtype."""
    import transformers

    transformers.logging.disable_progress_bar()
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        # Some of these would load as a decoder without its encoder, and write nonsense.
        if config.is_encoder_decoder:
            raise ValueError("it is an encoder-decoder, and only causal LMs are supported")
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        dtype = torch.float32 if device.type == "cpu" else "auto"
        model: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype, trust_remote_code=False)
    except Exception as error:  # The hub, the file formats and the configs each raise their own kinds.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise CommandError(f"cannot load the model {name!r}: {cause}") from None
    return model.to(device), tokenizer


@contextlib.contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise CommandError(str(error)) from None


def _settings(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `generate`, checked before the slow loading of a model."""
    if "" in args.prompt:
        raise ValueError(f"prompt {args.prompt.index('') + 1} is empty")
    if args.compare and (args.json or args.num_beams > 1):
        raise ValueError("--compare cannot be combined with --json or --num-beams")
    settings: dict[str, Any] = {field.name: getattr(args, field.name, None) for field in dataclasses.fields(Settings)}
    settings["logit_bias"] = _logit_bias(args.logit_bias)
    settings["early_stopping"] = _EARLY_STOPPING[args.early_stopping]
    if args.json_schema is not None:
        settings["json_schema"] = read_schema(args.json_schema)
    if args.num_drafts is not None or args.min_match != DraftPolicy.min_n:
        k = DraftPolicy.k if args.num_drafts is None else args.num_drafts
        # Drafts grow with the match, so the longest match also limits them.
        max_n = min(max(DraftPolicy.max_n, args.min_match, k // 2), MAX_N)
        settings["drafts"] = DraftPolicy(min_n=args.min_match, max_n=max_n, k=k)
    if args.seed is None and args.temperature:
        settings["seed"] = [int.from_bytes(os.urandom(8), "little", signed=True) for _ in args.prompt]
    Settings(**settings)
    return settings


def _logit_bias(pairs: list[str]) -> dict[int, float]:
    biases = {}
    for pair in pairs:
        token, _, bias = pair.partition("=")
        try:
            biases[int(token)] = float(bias)
        except ValueError:
            raise ValueError(f"--logit-bias takes a token id and a number, as in 42=-1.5, got {pair!r}") from None
    if len(biases) < len(pairs):
        raise ValueError("--logit-bias names a token twice")
    return biases


def read_schema(path: Path) -> Any:
    """The schema in a file of UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    try:
        schema = json.loads(path.read_bytes())
    except OSError as error:
        raise ValueError(f"cannot read the schema {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise ValueError(f"the schema {path} is not valid Unicode at byte {error.start}; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the schema {path} is not valid JSON: {error}") from None
    if not isinstance(schema, dict | bool):
        raise ValueError(f"the schema {path} must be a JSON object")
    return schema
