"""llguidance's matcher, behind the methods of xgrammar's."""

import copy
import functools
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from torch import Tensor

# The limits on a grammar's text bound the work. llguidance's own would end a long output, or refuse a wide object.
_LIMITS: dict[str, Any] = dict.fromkeys(("max_items_in_row", "step_max_items", "max_grammar_size"), 2**24)
_LIMITS |= dict.fromkeys(("max_lexer_states", "initial_lexer_fuel", "step_lexer_fuel"), 2**24)


class Matcher:
    def __init__(self, lark: str, pieces: tuple[bytes, ...], stop_ids: tuple[int, ...]) -> None:
        import llguidance

        self.vocab_size, self.stop_token_ids = len(pieces), stop_ids
        limits = llguidance.LLParserLimits(**_LIMITS, verbose_errors=False)
        # Forcing would narrow a mask to one way of splitting the forced text into tokens.
        lark = '%llguidance {"no_forcing": true}\n' + lark.replace("\x7f", r"\u007f")
        compiled = functools.partial(llguidance.LLMatcher, _tokenizer(pieces, stop_ids), log_level=0, limits=limits)
        # Its compiler recurses along the rules, and a few thousand keys would overflow an ordinary stack.
        usual = threading.stack_size(2**23 + 2**13 * lark.count("\n"))
        with ThreadPoolExecutor(1, initializer=threading.stack_size, initargs=(usual,)) as thread:
            self._matcher = thread.submit(compiled, lark).result()
        if self._matcher.is_error():
            error = self._matcher.get_error()
            if "lookarounds not supported yet" in error:
                raise ValueError("a word boundary, or an anchor that is not at an end, is not supported")
            raise ValueError("its keys and alternatives are too many" if "u16" in error else error.split("error: ")[-1])

    def fill_next_token_bitmask(self, bitmask: Tensor, row: int) -> None:
        self._matcher.unsafe_compute_mask_ptr(bitmask[row].data_ptr(), 4 * -(-self.vocab_size // 32))
        if self._matcher.is_error():
            # It would allow a stop id, and so pass half an output for a whole one.
            bitmask[row] = 0

    def accept_token(self, token: int) -> bool:
        ends = token in self.stop_token_ids
        return bool(self._matcher.is_accepting() if ends else self._matcher.try_consume_tokens([token]))

    def rollback(self, count: int) -> None:
        if count:
            self._matcher.rollback(count)
            # It remembers its last mask, and would return that at a like place of another branch. This replaces it.
            self._matcher.compute_bitmask()

    def fork(self) -> "Matcher":
        other = copy.copy(self)
        other._matcher = self._matcher.deep_copy()
        return other


@functools.lru_cache(maxsize=2)
def _tokenizer(pieces: tuple[bytes, ...], stop_ids: tuple[int, ...]) -> Any:
    import llguidance

    class Vocab:
        tokens, eos_token_id, bos_token_id, special_token_ids = pieces, stop_ids[0], None, stop_ids

    return llguidance.LLTokenizer(llguidance.TokenizerWrapper(Vocab), eos_token=list(stop_ids))
