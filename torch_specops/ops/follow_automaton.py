import torch_specops.reference as reference
from torch_specops.ops._call import Output
from torch_specops.ops._checks import Args, Sizes, require_together
from torch_specops.ops._declare import op
from torch_specops.ops._specs import ints


def _outputs(args: Args, size: Sizes) -> dict[str, Output]:
    require_together(args, "marker", "marker_edges")
    return {"row_states": Output((size["B"], size["K"] + 1))}


follow_automaton = op(
    reference.follow_automaton, _outputs, returns="row_states", marker=ints("end"), marker_edges=ints("states end+1")
)
