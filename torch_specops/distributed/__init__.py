"""The step on a vocabulary that is sharded over ranks, without gathering the logits."""

from torch_specops.distributed.entry import decode_step_ as decode_step_
