"""The working memory, and how it is shared out among chunks and threads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tenskern._arrays import Device, Shape, get_config, ops
from tenskern._engine._call import Call
from tenskern._engine._policy import TINY, may_compile, policy
from tenskern._engine._threads import sharers, thread_count
from tenskern._utils import host_memory

_WORKING_MEMORY = 2**29
# What one chunk may hold on a CPU: about a last-level cache. Smaller chunks lose more in Python,
# where threads queue for the interpreter lock, than they gain from faster caches.
_CACHE_BYTES = 2**25
_SCRATCH_NUMBERS = 2**17  # what a Numba routine holds, however few the items
_SMALL_WORK = 2**14  # work on fewer numbers is not worth asking what memory there is
BYTES = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}


class TooLargeError(MemoryError, ValueError):
    """Work that cannot fit the device's memory, refused before it starts.

    See Also
    --------
    Config : Its `working_memory` bounds the work that can be cut into chunks.

    Examples
    --------
    >>> from tenskern.algebra import moment
    >>> try:
    ...     moment(np.ones((2, 100_000)))
    ... except TooLargeError:
    ...     print("refused")
    refused
    """


@dataclass(frozen=True)
class Budget:
    """How many chunks run at once, and how many working numbers each may hold."""

    threads: int
    numbers: int


def working_bytes(device: Device) -> int:
    """The working memory of a call on `device`."""
    memory = ops.memory(device)
    default = memory // 8 if ops.is_gpu(device) else min(_WORKING_MEMORY, memory // 4)
    return int(get_config().working_memory or default)


def working_numbers(call: Call) -> int:
    """This thread's working memory, counted in numbers of the working dtype."""
    chosen = policy()
    shares = sharers() * chosen.copies * chosen.samples
    return working_bytes(call.device) // BYTES[call.work] // shares


def budget(call: Call, cost: int) -> Budget:
    """Share the working memory out, for items that each hold `cost` numbers at their peak."""
    total = working_numbers(call)
    if call.gpu or not policy().fast:  # every step costs a launch or a dispatch, so few are best
        return Budget(1, total)
    threads = max(1, min(thread_count(), total // max(cost, 1)))
    share = total // threads
    if call.work == "float64" and may_compile(policy()):
        share -= min(share // 2, _SCRATCH_NUMBERS)
    return Budget(threads, min(share, _CACHE_BYTES // BYTES[call.work]))


def chunks_of(call: Call, count: int, cost: int) -> tuple[list[slice], int]:
    """The chunks of `count` items that each hold `cost` numbers, and how many may run at once."""
    allowed = budget(call, cost)
    return chunk_slices(count, allowed.numbers // max(cost, 1), allowed.threads), allowed.threads


def chunk_slices(count: int, most: int, threads: int = 1) -> list[slice]:
    """`even_slices`, or for eager JAX runs of a power of two, so that it compiles for few sizes."""
    if ops.mutable or policy().traced:
        return even_slices(count, most, threads)
    size = 1 << max(1, min(count, most)).bit_length() - 1
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def at_once(numbers: int) -> bool:
    """Whether work that holds `numbers` needs no budget: it is tiny, or a trace takes it whole."""
    if (chosen := policy()).whole:
        return True
    small = _SMALL_WORK if chosen.fast or chosen.traced else TINY  # eager JAX rounds its chunks
    return numbers * chosen.copies * chosen.samples <= small and get_config().working_memory is None


def slices(call: Call, count: int, cost: int, *, least: int = 1) -> list[slice]:
    """Cut `count` terms into runs that fit a chunk, when each term holds `cost` numbers.

    No run is made shorter than `least` to save memory. A trace takes them all at once.
    """
    if policy().traced or at_once(count * cost):
        return [slice(0, count)]
    return even_slices(count, max(least, budget(call, cost).numbers // max(cost, 1)))


def square_slices(
    call: Call, count: int, pair_cost: int, item_cost: int, *, least: int
) -> list[slice]:
    """`slices` for both sides of a double sum, whose blocks also hold `item_cost` for each row."""
    if policy().traced or at_once(count * (count * pair_cost + 2 * item_cost)):
        return [slice(0, count)]
    side = (math.isqrt(item_cost**2 + pair_cost * budget(call, 1).numbers) - item_cost) // pair_cost
    return even_slices(count, max(side, least))


def blocks(count: int, size: int) -> list[slice]:
    """Cut `count` terms into runs of `size`, so that their sum rounds alike in any memory."""
    if policy().traced:
        return [slice(0, count)]
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def ensure_fits(call: Call, shapes: Sequence[Shape], cost: int = 0) -> None:
    """Refuse a result of these shapes, plus `cost` working numbers, that the device cannot hold."""
    result, working = sum(map(math.prod, shapes)) * BYTES[call.dtype], cost * BYTES[call.work]
    if type(result + working) is int and result + working > (memory := ops.memory(call.device)):
        raise TooLargeError(
            f"a result of shape {' and '.join(map(str, shapes))} takes {shown_size(result)}, and "
            f"one item {shown_size(working)} to compute, but this process may use "
            f"{shown_size(memory)} of the device's memory; pass fewer or smaller items"
        )


def ensure_host_room(what: str, size: float, cure: str) -> None:
    """Refuse, before any work, `what` if it takes more bytes than this process may use."""
    if size > (memory := host_memory()):
        raise TooLargeError(
            f"{what} takes {shown_size(size)}, but this process may use {shown_size(memory)} of "
            f"memory; {cure}"
        )


def shown_size(size: float) -> str:
    """A number of bytes in MB or GB, for a message."""
    if size >= 1e21:
        return f"1e{int(math.log10(size)) - 9} GB"
    return f"{size / 1e9:,.1f} GB" if size >= 1e8 else f"{size / 1e6:.1f} MB"


def even_slices(count: int, most: int, threads: int = 1) -> list[slice]:
    """Cut `count` items into equal slices of at most `most`, as many for each thread."""
    pieces = -(-count // max(most, 1))
    if pieces > 1:
        pieces += -pieces % threads
    size = -(-count // pieces) if count else 1
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
