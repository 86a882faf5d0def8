"""The rules that every operator keeps, applied to the geometry and the kernel family."""

from functools import partial

import pytest

from tenskern import grassmann, kernels
from tests import test_interface as rules
from tests.support.subspaces import cluster

ELSEWHERE = [[0.6, 0], [0, 0.8], [0.8, 0], [0, 0.6], [0, 0]]
CALLS = {
    "principal_angles": lambda x: grassmann.principal_angles(x, ELSEWHERE),
    "distance": lambda x: grassmann.distance(ELSEWHERE, x, metric="fubini-study"),
    "pairwise-geodesic": lambda x: grassmann.pairwise_distances(x, x[:2]),
    "pairwise-projection": partial(grassmann.pairwise_distances, metric="projection"),
    "pairwise-plucker": lambda x: grassmann.pairwise_distances(x[:2], x, metric="plucker"),
    "geodesic": lambda x: grassmann.geodesic(x, x[0], 0.3),
    "parallel_transport": lambda x: grassmann.parallel_transport(x, x[0], ELSEWHERE),
    "projection-mean": partial(grassmann.mean, metric="projection"),
    "plucker_coordinates": grassmann.plucker_coordinates,
    "projection_embedding": grassmann.projection_embedding,
    "laplace": partial(kernels.grassmann_kernel, kind="laplace"),
    "binet-cauchy": partial(kernels.grassmann_kernel, embedding="binet-cauchy"),
    "factors": lambda x: kernels.sum_kernel(x * x, rank=1, embedding="plucker", kind="laplace"),
}


@pytest.fixture(params=CALLS)
def operator(request):
    return lambda rng, count: cluster(rng, count, 5, 2, 0.7), CALLS[request.param]


test_dtypes = rules.test_keeps_dtype_device_and_input_and_agrees_with_numpy
test_host_data = rules.test_takes_read_only_reversed_host_data
test_chunks = rules.test_chunk_size_changes_nothing
test_foreign_arrays = rules.test_a_foreign_array_names_the_backend_to_set
test_single_precision = rules.test_single_precision_is_an_option
test_gradients = rules.test_gradient_reaches_the_input_whatever_the_chunks_and_later_backend
test_half_precision = rules.test_bfloat16_and_autocast
test_gpu_work = rules.test_emulated_gpu_work_does_not_grow_with_the_batch_or_wait
test_torch_device = rules.test_emulated_torch_device_is_never_left_or_read
