"""Contractions, algebra, EPN, the tensor kernels and SCK."""

import numpy as np
import opt_einsum

from tenskern import algebra, contract, descriptors, epn, grassmann, kernels

from . import common, inputs, plain


class Contract(common.Operator):
    """512 third moments of 100 vectors of length 24."""

    def prepare(self):
        v = self.array(inputs.normal(512, 100, 24))
        return lambda: contract("bni,bnj,bnk->bijk", v, v, v)


class PackedMoment(common.Operator):
    """4,000 times 49 vectors of length 21."""

    def prepare(self):
        v = self.array(inputs.normal(4000, 49, 21))
        return lambda: algebra.packed_moment(v)


class Hosvd(common.Operator):
    """500 tensors of 21 x 21 x 21."""

    def prepare(self):
        x = self.array(inputs.normal(500, 21, 21, 21))
        return lambda: algebra.hosvd(x, order=3)


class MatrixPower(common.Operator):
    """Square roots of 4,000 matrices of 24 x 24."""

    def prepare(self):
        x = algebra.moment(self.array(inputs.normal(4000, 40, 24)), order=2)
        return lambda: algebra.matrix_power(x, 0.5)


class Tepn(common.Operator):
    """500 super-symmetric tensors of side 21."""

    def prepare(self):
        x = algebra.moment(self.array(inputs.normal(500, 49, 21)))
        return lambda: epn.tepn(x, 0.36)


class Sepn(common.Operator):
    """200 super-symmetric tensors of side 21."""

    def prepare(self):
        x = algebra.moment(self.array(inputs.normal(200, 49, 21)))
        return lambda: epn.sepn(x, 0.36)


class Pool(common.Operator):
    """1,000 times 49 vectors of length 21."""

    def prepare(self):
        v = self.array(inputs.normal(1000, 49, 21))
        return lambda: epn.pool(v, 0.36)


class Subspace(common.Operator):
    """Rank 5 of 400 sets of 41 images of 1,024 pixels."""

    def prepare(self):
        x = self.array(inputs.normal(400, 1024, 41))
        return lambda: grassmann.subspace(x, 5)


class SumProductKernel(common.Operator):
    """1,000 tensors of 16 x 25 x 30, at rank 4."""

    count = 1000

    def prepare(self):
        x = self.array(inputs.normal(self.count, 16, 25, 30))
        return lambda: kernels.sum_product_kernel(x, rank=4)


class Sck(common.Operator):
    """557 sequences of 20 joints."""

    count = 557

    def prepare(self):
        sequences = [self.array(x) for x in inputs.msr_sized(self.count)]
        return lambda: descriptors.sck(sequences)


class SckKernel(common.Operator):
    """All pairs of 30 sequences of 20 joints."""

    def prepare(self):
        sequences = [self.array(x) for x in inputs.msr_sized(30)]
        return lambda: descriptors.sck_kernel(sequences)


class SumProductKernelTenfold(SumProductKernel):
    """Ten times the tensors: the working memory must not follow."""

    params, count = [common.TARGETS, ["float64"]], 10_000


class SckTenfold(Sck):
    """Ten times the sequences: the working memory must not follow."""

    params, count = [common.TARGETS, ["float64"]], 5570


class SckNtu(common.Operator):
    """56,880 sequences of NTU RGB+D's size, on GPUs only."""

    params = [[target for target in common.TARGETS if "cuda" in target], ["float32"]]

    def prepare(self):
        sequences = [self.array(x) for x in inputs.ntu_sized(320)]
        sequences = [sequences[i % 320] for i in range(56_880)]
        return lambda: descriptors.sck(sequences)


class AgainstPlain(common.Comparison):
    """The inputs are those of the operators above."""

    params = [["contract", "hosvd", "tepn", "pool", "sum_product_kernel", "sck"]]
    param_names = ["operator"]

    def prepare(self, operator):
        if operator == "contract":
            operands = ["bni,bnj,bnk->bijk", *[inputs.normal(512, 100, 24)] * 3]
            return lambda: opt_einsum.contract(*operands), lambda: contract(*operands)
        if operator == "hosvd":
            x = inputs.normal(500, 21, 21, 21)
            return lambda: [plain.hosvd(t, t.shape) for t in x], lambda: algebra.hosvd(x, order=3)
        if operator == "tepn":
            x = algebra.moment(inputs.normal(500, 49, 21))
            return lambda: np.array([plain.tepn(t, 0.36) for t in x]), lambda: epn.tepn(x, 0.36)
        if operator == "pool":
            x = inputs.normal(1000, 49, 21)
            return lambda: np.array([plain.pool(v, 0.36) for v in x]), lambda: epn.pool(x, 0.36)
        if operator == "sck":
            x = inputs.msr_sized()
            return lambda: np.array([plain.sck(s) for s in x]), lambda: descriptors.sck(x)
        x = inputs.normal(1000, 16, 25, 30)
        return lambda: plain.sum_product_kernel(x, 4), lambda: kernels.sum_product_kernel(x, rank=4)
