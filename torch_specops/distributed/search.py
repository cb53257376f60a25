"""Searches for each row's threshold among a dtype's values, one digit of its bits at a time."""

import torch
from torch import Tensor

# (the integer type of the same width, the bits of +inf)
_FORMATS = {
    torch.float32: (torch.int32, 0x7F800000),
    torch.float16: (torch.int16, 0x7C00),
    torch.bfloat16: (torch.int16, 0x7F80),
}


class Search:
    """`digits` has the widths of those still open. `bounds` lies just below each value of the next, and at its end."""

    def __init__(self, wanted: Tensor, dtype: torch.dtype, digits: tuple[int, ...]) -> None:
        self.wanted, self.dtype, self.digits = wanted, dtype, digits
        integer = torch.int64 if dtype == torch.float32 else torch.int32
        self._move_to(torch.full_like(wanted, -(2 ** (sum(digits) - 1)), dtype=integer))

    def settle(self, reached: Tensor) -> None:
        """`reached` says which bounds have enough above them."""
        self.digits = self.digits[1:]
        self._move_to(self.key.add(reached[:, 1:-1].sum(1, True, dtype=self.key.dtype), alpha=2 ** sum(self.digits)))

    def raised(self, lowest: Tensor) -> Tensor:
        """To the last bound, in the wanted rows. After the last digit that is the threshold."""
        return self.bounds[:, -1:].maximum(lowest).where(self.wanted, lowest)

    def _move_to(self, key: Tensor) -> None:
        """Keys number the values in order, with 0 for both zeros. Those past an infinity give that infinity."""
        integer, infinity = _FORMATS[self.dtype]
        keys = key + torch.arange(-1, 2 ** sum(self.digits), 2 ** sum(self.digits[1:]), device=key.device).to(key)
        self.key, self.bounds = key, keys.abs().clamp(max=infinity).to(integer).view(self.dtype).float() * keys.sign()
