"""asv benchmarks; docs/benchmarking.md says how to run them."""


class Skip(NotImplementedError):
    """What a benchmark needs is absent. asv skips a benchmark whose setup raises this."""
