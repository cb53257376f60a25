from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Recorder(TorchDispatchMode):
    """Lists the ops, other than views, that are given a tensor's memory."""

    def __init__(self, tensor):
        super().__init__()
        self.memory, self.readers = tensor.untyped_storage().data_ptr(), []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        given = [each.untyped_storage().data_ptr() for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        if self.memory in given and not op.is_view:
            self.readers.append(op.name())
        return op(*args, **kwargs or {})
