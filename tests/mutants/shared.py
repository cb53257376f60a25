"""What the mutants of several ops share."""

from torch_specops import cu_rows_from_counts


def without_prompt_rows(call):
    return {"cu_rows": cu_rows_from_counts(call.cu_rows[1:] - call.first_sampling_rows), "num_prompt_rows": None}
