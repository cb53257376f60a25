"""The flags of `generate`, and the keywords of `Settings` that they stand for."""

import argparse
import json
from pathlib import Path
from typing import Any, NamedTuple

from torch_specops.cli.generate_files import FIELDS, read_schema, read_text
from torch_specops.decoding import DraftModel, DraftPolicy, Settings, TreePolicy
from torch_specops.decoding.prompts import Chat
from torch_specops.limits import MAX_N, MAX_NODES

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILE_BATCH_SIZE = 8
_EARLY_STOPPING = {"false": False, "true": True, "never": "never"}
_METAVARS = {int: "N", float: "X"}
_DRAFTERS = {"ngram": DraftPolicy, "tree": TreePolicy}


class _DraftFlag(NamedTuple):
    field: str
    kind: type
    text: str


_DRAFT_FLAGS = {
    "--num-drafts": _DraftFlag("k", int, "the most for a step; 0 is no speculation"),
    "--min-match": _DraftFlag("min_n", int, "withhold n-gram drafts whose match is shorter than this"),
    "--draft-cost": _DraftFlag("draft_cost", float, "what having any drafts adds to a pass that costs 1"),
    "--token-cost": _DraftFlag("token_cost", float, "what each token adds to it"),
    "--draft-pass-cost": _DraftFlag("pass_cost", float, "the draft model's time for a token, over the model's"),
    "--draft-children": _DraftFlag("num_children", int, "the most drafts after one node; 1 gives chains"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """A setting that was not typed is None, so that a generation config can fill it."""

    def setting(group: Any, flag: str, kind: type, text: str) -> None:
        default = getattr(Settings, flag.removeprefix("--").replace("-", "_"))
        text += "" if default is None else f" (default: {default})"
        group.add_argument(flag, type=kind, metavar=_METAVARS[kind], help=text)

    def repeatable(group: Any, flag: str, metavar: str, text: str, **options: Any) -> None:
        group.add_argument(flag, action="append", metavar=metavar, help=f"{text}; repeatable", **options)

    group = parser.add_argument_group("prompts")
    source = group.add_mutually_exclusive_group(required=True)
    repeatable(source, "--prompt", "TEXT", "the text to continue")
    source.add_argument(
        "--prompts", metavar="FILE", help='JSON Lines with "prompt" or "messages" and any settings; - is stdin'
    )
    group.add_argument(
        "--batch-size", type=int, metavar="N", help=f"prompts at a time (default: all, or {FILE_BATCH_SIZE} of a file)"
    )
    group.add_argument("--chat", action="store_true", help="send each prompt as a user's turn in the chat template")
    group.add_argument("--system", metavar="TEXT", help="a system message; implies --chat")
    group.add_argument(
        "--chat-template-kwargs", metavar="JSON", help='such as {"enable_thinking": false}; implies --chat'
    )

    group = parser.add_argument_group("model")
    group.add_argument("--model", default=DEFAULT_MODEL, metavar="NAME", help="a name or folder (default: %(default)s)")
    group.add_argument("--device", default="cpu", help="cpu (in fp32), cuda or npu (default: cpu)")
    group.add_argument("--compile", action="store_true", help="run the ops of each step as one graph")
    group.add_argument(
        "--generation-config", action="store_true", help="take the defaults from the model's generation config"
    )

    group = parser.add_argument_group("stopping")
    setting(group, "--max-tokens", int, "the longest output")
    setting(group, "--min-tokens", int, "tokens before anything else may stop the output")
    repeatable(group, "--stop", "TEXT", "end before this string")

    group = parser.add_argument_group("sampling")
    setting(group, "--temperature", float, "0 is greedy")
    setting(group, "--top-k", int, "keep this many tokens; 0 keeps all")
    setting(group, "--top-p", float, "keep this much of the probability")
    setting(group, "--min-p", float, "drop tokens below this fraction of the likeliest")
    setting(group, "--n", int, "samples of each prompt")
    group.add_argument("--seed", type=int, metavar="N", help="the same for every prompt (default: random)")

    group = parser.add_argument_group("logits processors")
    setting(group, "--repetition-penalty", float, "for tokens of the prompt and the output")
    setting(group, "--frequency-penalty", float, "for each time that a token is in the output")
    setting(group, "--presence-penalty", float, "once for a token that is in the output")
    repeatable(group, "--bad-word", "TEXT", "ban this text's tokens", dest="bad_words")
    repeatable(group, "--logit-bias", "ID=X", "add X to a token's logit")
    group.add_argument("--allowed-ids", type=int, nargs="+", action="extend", metavar="ID", help="ban all other tokens")

    group = parser.add_argument_group("grammars (one at most)")
    group.add_argument("--json-schema", type=Path, metavar="FILE", help="emit only JSON that fits this schema")
    group.add_argument("--regex", metavar="PATTERN", help="emit only text that matches this")
    repeatable(group, "--choice", "TEXT", "emit one of these texts")
    group.add_argument("--ebnf", type=Path, metavar="FILE", help="emit only text of this grammar")

    group = parser.add_argument_group("reasoning (with either flag, a grammar holds outside the thinking)")
    setting(group, "--thinking-budget", int, "end the thinking after this many tokens")
    group.add_argument("--thinking-markers", nargs=2, metavar=("START", "END"), help="default: <think> </think>")

    group = parser.add_argument_group("drafts")
    source = group.add_mutually_exclusive_group()
    source.add_argument(
        "--drafter", choices=_DRAFTERS, help="chains from the history, or trees from past predictions (default: tree)"
    )
    source.add_argument("--draft-model", metavar="NAME", help="a smaller model with the same tokenizer drafts")
    for flag, option in _DRAFT_FLAGS.items():
        text = option.text + _defaults(option.field)
        group.add_argument(flag, type=option.kind, metavar=_METAVARS[option.kind], help=text)
    group.add_argument(
        "--draft-verify",
        choices=("rejection", "block"),
        help="use the draft model's distribution; the text then depends on the drafts (default: shared noise)",
    )

    group = parser.add_argument_group("beam search (no sampling, no drafts)")
    setting(group, "--num-beams", int, "above 1, search with this many beams")
    setting(group, "--length-penalty", float, "the power of the length that divides a score")
    setting(group, "--n-best", int, "how many hypotheses to return")
    group.add_argument("--early-stopping", choices=_EARLY_STOPPING, help="as in transformers (default: false)")

    group = parser.add_argument_group("output")
    group.add_argument("--json", action="store_true", help="print one JSON line for each prompt and nothing else")
    group.add_argument("--logprobs", action="store_true", help="score the output's tokens")
    group.add_argument("--processed-logprobs", action="store_true", help="with --logprobs: as they were sampled")
    group.add_argument("--prompt-logprobs", action="store_true", help="score the prompt's tokens")
    setting(group, "--top-logprobs", int, "likeliest tokens to list with each score")
    group.add_argument("--compare", action="store_true", help="decode again without drafts, and show both speeds")


def keywords_of(args: argparse.Namespace) -> dict[str, Any]:
    """The settings that were typed."""
    keywords = {name: getattr(args, name, None) for name in [*FIELDS, "compile"]}
    keywords["logit_bias"] = args.logit_bias and _logit_bias(args.logit_bias)
    keywords["early_stopping"] = _EARLY_STOPPING.get(args.early_stopping)
    keywords["json_schema"] = args.json_schema and read_schema(args.json_schema)
    keywords["ebnf"] = args.ebnf and read_text(args.ebnf, "the grammar")
    keywords["drafts"] = _drafts(args)
    return {name: value for name, value in keywords.items() if value is not None}


def chat_of(args: argparse.Namespace) -> Chat:
    try:
        template_kwargs = args.chat_template_kwargs and json.loads(args.chat_template_kwargs)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"--chat-template-kwargs is not valid JSON: {error}") from None
    return Chat(args.chat, args.system, template_kwargs)


def draft_options(args: argparse.Namespace) -> dict[str, Any]:
    """The fields that were typed for the chosen kind of drafter."""
    typed = {flag: (own.field, getattr(args, flag[2:].replace("-", "_"))) for flag, own in _DRAFT_FLAGS.items()}
    typed["--draft-verify"] = args.draft_verify, args.draft_verify and True
    typed = {flag: (field, value) for flag, (field, value) in typed.items() if value is not None}
    kind = _drafter(args) if args.draft_model is None else DraftModel
    for flag, (field, _) in typed.items():
        if not hasattr(kind, field):
            raise ValueError(f"{flag} is only for {'--drafter ngram' if field == 'min_n' else '--draft-model'}")
    if args.draft_verify and (args.draft_children or 1) > 1:
        raise ValueError("--draft-verify takes chains, so --draft-children cannot be above 1")
    return dict(typed.values())


def _drafter(args: argparse.Namespace) -> type:
    """A tree, unless the flags ask for an n-gram match or for no drafts at all."""
    return _DRAFTERS[args.drafter or ("tree" if args.min_match is None and args.num_drafts != 0 else "ngram")]


def _drafts(args: argparse.Namespace) -> DraftPolicy | TreePolicy | None:
    """The drafter, unless it is the default or needs a model."""
    options = draft_options(args)
    if args.draft_model is not None or not (options or args.drafter):
        return None
    if _drafter(args) is TreePolicy:
        if options.get("k", 0) > MAX_NODES:
            raise ValueError(f"a tree holds at most {MAX_NODES} drafts: lower --num-drafts, or add --drafter ngram")
        return TreePolicy(**options)
    # Drafts grow with the match, so the longest match also limits them.
    max_n = min(max(DraftPolicy.max_n, options.get("min_n", 0), options.get("k", 0) // 2), MAX_N)
    return DraftPolicy(max_n=max_n, **options)


def _defaults(field: str) -> str:
    kinds = {**_DRAFTERS, "model": DraftModel}
    values = [f"{name} {getattr(kind, field)}" for name, kind in kinds.items() if hasattr(kind, field)]
    return f" (default: {', '.join(values)})"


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
