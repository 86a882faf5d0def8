"""A first look: an operator of each kind on NumPy in float64, beside plain NumPy and TensorLy."""

from functools import partial

from . import common
from .cases import CASES

ROWS = {
    "sck, 557 skeleton sequences": "descriptors.sck",
    "tEPN pooling, 1,000 sets of 49 x 21": "epn.pool",
    "hosvd, 500 tensors of 21 x 21 x 21": "algebra.hosvd",
    "sum-product kernel, 1,000 tensors of 16 x 25 x 30": "kernels.sum_product_kernel",
    "projection kernel, 1,000 bases of 20 x 8": "kernels.projection/20x8",
    "Binet-Cauchy kernel, 731 bases of 1024 x 3": "kernels.binet_cauchy/1024x3",
    "geodesic distances, 731 bases of 1024 x 3": "grassmann.geodesic_distances/1024x3",
}
FIGURES = ["tenskern, ms", "plain, ms", "times faster"]


def _figures(case):
    data = case.input()
    call = partial(case.call, data)
    call()
    ours = common.seconds(call, 5, patience=common.SCALE)
    plain = case.baseline_seconds(data, every=16)
    return dict(zip(FIGURES, (1e3 * ours, 1e3 * plain, plain / ours), strict=True))


class Overview:
    params, param_names = [list(ROWS), FIGURES], ["operator and input", "figure"]

    def setup_cache(self):
        common.activate("numpy-cpu")
        return {row: _figures(CASES[name]) for row, name in ROWS.items()}

    setup_cache.timeout = 600

    def track_speed(self, figures, row, figure):
        return round(figures[row][figure], 1)
