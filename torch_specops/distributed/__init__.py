"""The step on a vocabulary that is sharded over ranks, without gathering the logits."""

from torch_specops.distributed.entry import decode_step_

__all__ = ["decode_step_"]
