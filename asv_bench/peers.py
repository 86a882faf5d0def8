"""Print the seconds that the fastest other library takes for all pairs of n bases of d x p.

    python peers.py kernels.projection 731 1024 3

The headline benchmarks run this with the Python that TENSKERN_PEERS names. UQpy pins old libraries,
so the peers get an environment of their own. From the repository's root:

    python -m venv ../peers
    ../peers/bin/pip install . torch numpy==2.3.5 setuptools==80.9.0 matplotlib pymanopt==2.2.1
    ../peers/bin/pip install beartype==0.18.5 fire==0.6.0 torchinfo==1.8.0
    ../peers/bin/pip install --no-deps UQpy==4.2.1
    export TENSKERN_PEERS=$PWD/../peers/bin/python
"""

import sys
import time
from itertools import combinations

import numpy as np
from threadpoolctl import threadpool_limits

SAMPLE = 50  # the peers loop over pairs, so their time for a pair does not depend on n


def pymanopt_distances(bases):
    """A call, and the pairs that it takes for a count of items: each pair once."""
    from pymanopt.manifolds import Grassmann

    manifold = Grassmann(*bases.shape[1:])
    return lambda: [manifold.dist(*x) for x in combinations(bases, 2)], lambda n: n * (n - 1) / 2


def uqpy_kernel(bases, name):
    """Likewise; UQpy computes every entry."""
    from UQpy.utilities import kernels
    from UQpy.utilities.GrassmannPoint import GrassmannPoint

    points, kernel = [GrassmannPoint(basis) for basis in bases], getattr(kernels, name)()
    return lambda: kernel.calculate_kernel_matrix(points, points), lambda n: n * n


PEERS = {
    "grassmann.geodesic_distances": pymanopt_distances,
    "kernels.projection": lambda bases: uqpy_kernel(bases, "ProjectionKernel"),
    "kernels.binet_cauchy": lambda bases: uqpy_kernel(bases, "BinetCauchyKernel"),
}


def main(operator, *shape):
    count, side, rank = map(int, shape)
    bases = np.linalg.qr(np.random.default_rng(0).normal(size=(min(count, SAMPLE), side, rank)))[0]
    call, pairs = PEERS[operator](bases)
    times = []
    for threads in (None, None, 1, 1):
        with threadpool_limits(threads):
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
    print(min(times) * pairs(count) / pairs(len(bases)))


if __name__ == "__main__":
    main(*sys.argv[1:])
