"""Rewrites a graph that writes in place, before Inductor's own passes lose track of what shares memory."""

from collections.abc import Container

import torch
from torch._inductor.fx_passes.post_grad import noop_registry
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten

# A copy that the passes do not know. It is lowered as a `clone`, and so fuses with its neighbours.
_library = torch.library.Library("specops_inductor", "DEF")
_library.define("kept_copy(Tensor source) -> Tensor")
_library.impl("kept_copy", torch.clone, "CompositeExplicitAutograd")
KEPT_COPY = torch.ops.specops_inductor.kept_copy.default


def separate_memory(graph: Graph, writers: Container[object]) -> set[object]:
    """Returns the writers that the graph calls."""
    called, written = set[object](), []
    for node in graph.nodes:
        if node.args and isinstance(writer := node.args[0], torch._ops.OpOverload) and writer in writers:
            called.add(writer)
            # The graph is functional, so a write has one storage for the old values and another for the new.
            names = [argument.name for argument in writer._schema.arguments if argument.is_write]
            written += tree_leaves(node.kwargs.get("_all_bases") or [node.kwargs[name] for name in names])
            written += [user for user in node.users if user.args[1] >= max(len(writer._schema.returns), 1)]
    if called:
        _keep_copies(graph, _storages(*written))
        _return_views_of_inputs(graph)
    return called


def _keep_copies(graph: Graph, written: set[int]) -> None:
    """Inductor drops a `clone` or a product with ones, and may then let the op write what the copy now is."""
    droppable = {*noop_registry, aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.div.Tensor}
    for node in list(graph.nodes):
        if node.target not in droppable:
            continue
        own, sources = _storages(node), _storages(*node.all_input_nodes)
        if own - sources and written & (own | sources):
            with graph.inserting_after(node):
                kept = graph.call_function(KEPT_COPY)
            node.replace_all_uses_with(kept)
            kept.args, kept.meta = (node,), dict(node.meta)
            with kept.meta["val"].fake_mode:
                node.meta["val"] = torch.empty_like(kept.meta["val"])


def _return_views_of_inputs(graph: Graph) -> None:
    """Torch rebuilds a returned view of an input from the offset of the graph's result, which a copy has lost."""
    output = graph.output_node()
    updates = graph.find_nodes(op="call_function", target=aten.copy_.default)
    inputs = {update.args[1]: update.args[0] for update in updates if update.args[0].op == "placeholder"}

    def on_input(view: Node) -> Node | None:
        if view in inputs:
            return inputs[view]  # type: ignore[no-any-return]
        source = view.args[0] if view.args else None
        if not isinstance(source, Node) or not _storages(view) & _storages(source) or not (moved := on_input(source)):
            return None
        with graph.inserting_before(output):
            copy = graph.node_copy(view, lambda node: moved if node is source else node)
        args, kwargs = tree_map_only(Node, lambda node: node.meta["val"], (copy.args, copy.kwargs))
        with tree_leaves(moved.meta["val"])[0].fake_mode:
            copy.meta["val"] = copy.target(*args, **kwargs)  # type: ignore[operator]
        return copy

    for result in output.all_input_nodes:
        if result not in inputs and (moved := on_input(result)):
            output.replace_input_with(result, moved)


def _storages(*nodes: Node) -> set[int]:
    tensors = (value for value in tree_leaves([n.meta.get("val") for n in nodes]) if isinstance(value, torch.Tensor))
    return {tensor.untyped_storage()._cdata for tensor in tensors if torch._C._has_storage(tensor)}
