"""asv benchmarks; docs/benchmarking.md says how to run them.

The descriptors run on $TENSKERN_DATA/msr_action3d, or else on generated sequences of that size.
"""


class Skip(NotImplementedError):
    """What a benchmark needs is absent. asv skips a benchmark whose setup raises this."""
