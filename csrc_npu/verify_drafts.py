"""Four launches: plan; each row's maximum and its draft's test; each row's token; walk each request.

As one kernel the middle two are more than the vendor's synchronisation solver handles in reasonable time.
"""

from torch_specops.csrc_npu.sample_and_verify import DECIDING_STAGES, TESTING_STAGES, launch_sampling, prepare_sampling
from torch_specops.triton_kernels.portable.fuse import fuse
from torch_specops.triton_kernels.portable.launch import Call
from torch_specops.triton_kernels.portable.plan import plan_rows
from torch_specops.triton_kernels.portable.walk import walk_kernel


def verify_drafts(call: Call) -> None:
    prepare_sampling(call)
    call.alias(lengths="seq_lens")
    plan_rows(call, "seeds")
    call.launch(examine_rows_kernel, call["num_rows"])
    launch_sampling(call, sample_and_verify_kernel)
    call.launch(walk_kernel, call["batch"])


examine_rows_kernel = fuse("examine_rows_kernel", *TESTING_STAGES)
sample_and_verify_kernel = fuse("sample_and_verify_kernel", *DECIDING_STAGES)
