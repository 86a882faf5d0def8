"""How an operator enters a graph of `torch.compile`. Importing this loads the compiler."""

from typing import Any

import torch

from tenskern._arrays._numpy import IN_GRAPH
from tenskern._arrays._ops import using_backend
from tenskern._arrays._torch_products import rounds


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def run_registered(key: str, arguments: Any) -> Any:
    """The compiler does not read this function's code, but traces a run of it on fake tensors."""
    with using_backend("pytorch"):
        return IN_GRAPH[key](arguments)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def rounds_in_graph(device_type: str) -> bool:
    """`rounds`, which the compiler cannot read. It compiles anew when TF32 is switched."""
    return rounds(device_type)
