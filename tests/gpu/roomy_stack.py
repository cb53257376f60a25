"""CPython 3.11 and newer map and unmap a 16 KiB chunk of their frame stack whenever a call crosses its edge.

Triton's interpreter and front end make millions of deeply nested calls, and can spend half their time in that.
"""


def on_roomy_stack(function, *args, **kwargs):
    """Call `function` inside one large chunk: this frame claims just over half of it, and the rest is free."""
    return function(*args, **kwargs)


on_roomy_stack.__code__ = on_roomy_stack.__code__.replace(co_stacksize=2**16)
