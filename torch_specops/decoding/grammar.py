"""Turns a JSON schema into the bitmasks of the grammar ops, with xgrammar."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_specops.packing import Device, cu_rows_from_counts


class Masks(NamedTuple):
    drafts: list[list[int]]
    bitmask: Tensor
    mask_starts: Tensor


class JsonSchema:
    """A schema as a grammar for one-line JSON that ends with a stop id. Tokens that have no bytes are banned."""

    def __init__(
        self,
        schema: Mapping[str, Any] | bool | str,
        token_bytes: Sequence[bytes],
        vocab_size: int,
        stop_ids: Sequence[int],
    ) -> None:
        import jsonschema
        import referencing
        import xgrammar

        if not stop_ids:
            raise ValueError("a JSON schema needs a stop id to end its output with")
        vocab = [*token_bytes[:vocab_size], *[b""] * (vocab_size - len(token_bytes))]
        info = xgrammar.TokenizerInfo(vocab, vocab_size=vocab_size, stop_token_ids=list(stop_ids))
        compiler = xgrammar.GrammarCompiler(info, max_threads=torch.get_num_threads())
        try:
            parsed = json.loads(schema) if isinstance(schema, str) else schema
            # With free whitespace a small model can pad forever.
            self.grammar = compiler.compile_json_schema(json.dumps(parsed, ensure_ascii=False), any_whitespace=False)
            validator = jsonschema.validators.validator_for(parsed)
            validator.check_schema(parsed)
        except (RuntimeError, ValueError, jsonschema.SchemaError) as error:
            cause = re.sub(r"^\[[\d:]+\] \S+:\d+: ", "", str(error).strip().partition("\n")[0])
            raise ValueError(f"the JSON schema cannot be used: {cause}") from None
        # An empty registry keeps a `$ref` from being downloaded.
        self._validator = validator(parsed, registry=referencing.Registry())

    def check(self, text: str) -> None:
        """Raise unless a finished output fits. xgrammar ignores some keywords, such as `uniqueItems` and `not`."""
        from referencing.exceptions import Unresolvable

        try:
            error = next(self._validator.iter_errors(json.loads(text)), None)
        except Unresolvable as unresolvable:
            raise ValueError(f"the JSON schema refers to {unresolvable.ref}, which is not inside it") from None
        if error is not None:
            raise ValueError(
                f"xgrammar does not enforce this schema's `{error.validator}`, and the output broke it: {error.message}"
            )


class Grammars:
    """Where each request, or each beam, stands in one `xgrammar.CompiledGrammar`."""

    def __init__(self, grammar: Any, count: int) -> None:
        import xgrammar

        self._matchers = [xgrammar.GrammarMatcher(grammar) for _ in range(count)]
        self._stop_ids = set(grammar.tokenizer_info.stop_token_ids)
        self._words = xgrammar.get_bitmask_shape(1, grammar.tokenizer_info.vocab_size)[1]

    def fill_masks(self, drafts: Sequence[Sequence[int]], device: Device = None, *, sampled: bool = False) -> Masks:
        """A mask for each sampling row, and the drafts to verify. The matchers are left where they were.

        Args:
            drafts: each request's drafts.
            device: where the masks go.
            sampled: False is for drafts verified without a distribution, such as n-gram ones: they are cut before
                the first that is banned or would end the grammar. True is for drafts verified with `draft_probs` or
                `draft_logits`, where that cut would bias the text: they are cut after that draft, so that it is
                tested. The row after it bans nothing: only a stop id can reach it, and `check_stop` drops what follows.
        """
        return self.fill_tree_masks(drafts, [range(-1, len(own) - 1) for own in drafts], device, sampled=sampled)[0]

    def fill_tree_masks(
        self,
        drafts: Sequence[Sequence[int]],
        parents: Sequence[Sequence[int]],
        device: Device = None,
        *,
        sampled: bool = False,
    ) -> tuple[Masks, list[list[int]]]:
        """As `fill_masks`, for trees: a cut takes a draft's descendants too. Also returns the kept drafts' parents."""
        starts = cu_rows_from_counts([len(own) + 1 for own in drafts])
        bitmask = torch.zeros(int(starts[-1]), self._words, dtype=torch.int32)
        trees = [
            self._fill_tree(matcher, own, links, bitmask[start:], sampled)
            for matcher, own, links, start in zip(self._matchers, drafts, parents, starts.tolist(), strict=False)
        ]
        masks = Masks([kept for kept, _ in trees], bitmask.to(device), starts[:-1].to(device))
        return masks, [links for _, links in trees]

    def _fill_tree(
        self, matcher: Any, drafts: Sequence[int], parents: Sequence[int], bitmask: Tensor, sampled: bool
    ) -> tuple[list[int], list[int]]:
        """Fill one request's rows depth first, and return the drafts that stay and their parents, in that order."""
        children: dict[int, list[int]] = {}
        for node, parent in enumerate(parents):
            children.setdefault(parent, []).append(node)
        kept: list[int] = []
        kept_parents: list[int] = []
        matcher.fill_next_token_bitmask(bitmask, 0)
        # Each node waits with its parent's row and depth.
        waiting, num_fed = [(node, 0, 0) for node in reversed(children.get(-1, []))], 0
        while waiting:
            node, row, depth = waiting.pop()
            # Asking the mask first spares xgrammar a special token, which it would warn about.
            goes_on = drafts[node] not in self._stop_ids and _allows(bitmask[row], drafts[node])
            if goes_on or sampled:
                kept.append(drafts[node])
                kept_parents.append(row - 1)
                bitmask[len(kept)] = -1
            if goes_on:
                matcher.rollback(num_fed - depth)
                _accept(matcher, drafts[node])
                num_fed = depth + 1
                matcher.fill_next_token_bitmask(bitmask, len(kept))
                waiting += [(child, len(kept), num_fed) for child in reversed(children.get(node, []))]
        matcher.rollback(num_fed)
        return kept, kept_parents

    def advance(self, parents: Sequence[int], new_tokens: Sequence[Sequence[int]]) -> None:
        """Go on with these matchers, which may repeat, and feed each its new tokens."""
        self._matchers = [
            self._matchers[parent].fork() if parent in parents[:place] else self._matchers[parent]
            for place, parent in enumerate(parents)
        ]
        for matcher, tokens in zip(self._matchers, new_tokens, strict=True):
            for token in tokens:
                _accept(matcher, token)


def _allows(mask: Tensor, token: int) -> bool:
    return 0 <= token < 32 * len(mask) and bool(int(mask[token // 32]) >> token % 32 & 1)


def _accept(matcher: Any, token: int) -> None:
    if not matcher.accept_token(token):
        raise RuntimeError(f"the grammar refused token {token}, which its own mask allowed")
