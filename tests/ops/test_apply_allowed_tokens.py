import torch

from tests.mutants.declare import mutant
from tests.ops.calls import IDS

VALID = IDS
LAUNCHES = {"gpu": 2, "npu": 2}


@mutant("apply_allowed_tokens_", "any_thread_count")
def remainder_of_threads_dropped(call):
    """A long row is split evenly between threads, and the remainder goes to none."""
    vocab, before = call.logits.shape[1], call.logits.clone()
    call.run_host_kernel()
    covered = vocab - vocab % torch.get_num_threads() if vocab > 8192 else vocab
    call.logits[:, covered:] = before[:, covered:]


@mutant("apply_allowed_tokens_", "padding_ignored")
def ids_read_past_count(call):
    """Allowed ids past `num_ids` are read."""
    call.run(num_ids=None)


@mutant("apply_allowed_tokens_", "slots_equal_plain")
def parameters_in_batch_order(call):
    """Tables are read in order of slot, not through `param_slots`."""
    slots = call.param_slots
    if slots is not None:
        live = (slots >= 0) & (call.cu_rows[1:] > call.first_sampling_rows)
        slots = slots.masked_scatter(live, slots[live].sort().values)
    call.run(param_slots=slots)
