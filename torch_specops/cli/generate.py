"""`python -m torch_specops generate`: checks every prompt, loads the model, and decodes in batches."""

import argparse
import contextlib
import functools
import importlib
import itertools
import os
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from torch_specops.cli import CommandError, tell
from torch_specops.cli.device import usable_device
from torch_specops.cli.generate_files import Entry, read_prompts
from torch_specops.cli.generate_flags import (
    DEFAULT_MODEL,
    FILE_BATCH_SIZE,
    add_arguments,
    chat_of,
    draft_options,
    keywords_of,
)
from torch_specops.decoding import DraftModel, DraftPolicy, Settings
from torch_specops.decoding._checks import blaming, require_int
from torch_specops.decoding.api import decode
from torch_specops.decoding.job import Job
from torch_specops.decoding.language import KINDS
from torch_specops.decoding.prompts import checked, encode, numbered

if TYPE_CHECKING:
    from torch_specops.cli.generate_output import Writer

__all__ = ["DEFAULT_MODEL", "add_arguments", "load", "run"]


def run(args: argparse.Namespace) -> int:
    with _reported():
        keywords, entries = keywords_of(args), _entries(args)
        # What needs no model is refused before the slow loading of one.
        if not args.generation_config:
            _settings(entries, keywords, Settings)
    has_grammar = any(KINDS.keys() & given for given in [keywords, *(entry.keywords for entry in entries)])
    _require_packages("transformers", "rich", *["xgrammar", "llguidance", "jsonschema_rs", "referencing"] * has_grammar)
    from torch_specops.cli import generate_output as output

    model, tokenizer = load(args.model, usable_device(args.device))
    if args.draft_model is not None:
        small, its_tokenizer = load(args.draft_model, model.device)
        with _reported():
            keywords["drafts"] = DraftModel(small, tokenizer=its_tokenizer, **draft_options(args))
    build = functools.partial(Settings.from_model, model) if args.generation_config else Settings
    entropy = int.from_bytes(os.urandom(8), "little")

    def prepare(**changes: Any) -> Job:
        prompts = [encode(tokenizer, checked(own.prompt, own.name, own.chat), own.name, own.chat) for own in entries]
        settings = _settings(entries, keywords | changes, build)
        with torch.random.fork_rng(devices=[]):
            # Each command draws new seeds, and both runs of --compare the same.
            torch.default_generator.manual_seed(entropy)
            return Job(model, tokenizer, prompts, settings, [entry.name for entry in entries])

    with _reported(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        job, plain = prepare(), prepare(drafts=DraftPolicy(k=0)) if args.compare else None
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        tell("warning", message)

    places = itertools.accumulate(request.sample == 1 for request in job.requests)
    labels = [
        entries[place - 1].labels | ({"sample": request.sample} if request.settings.n > 1 else {})
        for place, request in zip(places, job.requests, strict=True)
    ]
    writer = output.Writer(job, labels, as_json=args.json)
    try:
        result = output.Run(job.completions, _decode(args, job, writer))
    except KeyboardInterrupt:
        if args.prompts is not None:
            done = sum(completion.finish_reason is not None for completion in job.completions)
            unit = "prompts" if len(labels) == len(entries) else "samples"
            tell("interrupted", f"{done} of {len(labels)} {unit} were finished")
        raise
    finally:
        writer.write_finished()
    if not args.json:
        output.print_speed(result)
    if plain is not None:
        output.print_comparison(result, output.Run(plain.completions, _decode(args, plain, None)))
    return int(writer.failed)


def load(name: str, device: torch.device) -> tuple[Any, Any]:
    """A model and its tokenizer: in fp32 on a CPU, elsewhere in the checkpoint's own dtype."""
    import transformers

    transformers.logging.disable_progress_bar()
    try:
        source = _source(name)
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
        # Some of these would load as a decoder without its encoder, and write nonsense.
        if config.is_encoder_decoder:
            raise ValueError("it is an encoder-decoder, and only causal LMs are supported")
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        # Where its files are missing, transformers may build an empty one.
        if len(tokenizer) <= len(tokenizer.added_tokens_decoder):
            raise ValueError("it has no tokenizer files")
        dtype = torch.float32 if device.type == "cpu" else "auto"
        model: Any = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=dtype, trust_remote_code=False)
    except Exception as error:  # The hub, the file formats and the configs each raise their own kinds.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise CommandError(f"cannot load the model {name!r}: {cause}") from None
    return model.to(device), tokenizer


def _source(name: str) -> str:
    """transformers takes any path that is no folder for a name on the hub, and then objects to its spelling."""
    path = Path(os.path.expanduser(name))
    if path.is_file():
        raise ValueError("it is a file; give the folder that holds config.json")
    if path.is_dir():
        if not (path / "config.json").is_file():
            raise ValueError("the folder has no config.json")
        return str(path)
    if name.startswith((".", "/", "~")) or name.endswith("/") or name.count("/") > 1:
        raise ValueError("there is no such folder")
    return name


def _entries(args: argparse.Namespace) -> list[Entry]:
    if args.compare and (args.json or (args.num_beams or 1) > 1):
        raise ValueError("--compare cannot be combined with --json or --num-beams")
    if args.batch_size is not None:
        require_int("--batch-size", args.batch_size, 1)
    chat = chat_of(args)
    if args.prompts is not None:
        entries = read_prompts(args.prompts, chat)
    else:
        names = numbered(len(args.prompt))
        entries = [Entry(name, prompt, chat, {}, {}) for name, prompt in zip(names, args.prompt, strict=True)]
    for entry in entries:
        checked(entry.prompt, entry.name, entry.chat)
    return entries


def _settings(entries: Sequence[Entry], keywords: dict[str, Any], build: Callable[..., Settings]) -> list[Settings]:
    """A line's settings replace the flags', and its grammar replaces one of any kind."""
    shared = functools.cache(lambda: build(**keywords))
    without_grammar = {name: value for name, value in keywords.items() if name not in KINDS}

    def own(entry: Entry) -> Settings:
        with blaming(entry.name):
            return build(**(without_grammar if KINDS.keys() & entry.keywords else keywords) | entry.keywords)

    return [own(entry) if entry.keywords else shared() for entry in entries]


def _decode(args: argparse.Namespace, job: Job, writer: "Writer | None") -> float:
    """Decode all the prompts, and return the seconds that it took."""
    from torch_specops.cli import generate_view as view

    count, from_file = len(job.requests), args.prompts is not None
    size = args.batch_size or (FILE_BATCH_SIZE if from_file else count)
    display = view.progress(job, writer, bar=from_file) if from_file or args.json else view.streaming(job)
    # A prompt's samples stay in one batch.
    firsts = [index for index, request in enumerate(job.requests) if request.sample == 1]
    start = time.perf_counter()
    with _reported(ValueError), display as show:
        for ids in itertools.starmap(range, itertools.pairwise([*firsts[::size], count])):
            for _ in decode(job, ids):
                show(ids)
    return time.perf_counter() - start


def _require_packages(*packages: str) -> None:
    for package in packages:
        try:
            importlib.import_module(package)
        except ImportError as error:
            remedy = 'install the demo extra: in a clone of torch-specops, pip install ".[demo]"'
            raise CommandError(f"generate needs {package} ({error}); {remedy}") from None


@contextlib.contextmanager
def _reported(kinds: Any = (TypeError, ValueError)) -> Iterator[None]:
    try:
        yield
    except kinds as error:
        raise CommandError(str(error)) from None
