"""PyTorch's layers, forward and backward, in float32."""

from tenskern.backend import synchronize

from .common import SCALE, Operator, cores, first_rows, scaled, seconds, span
from .common import TARGETS as EVERY_TARGET

TARGETS = [target for target in EVERY_TARGET if target.startswith("pytorch")]
BATCH = scaled(32)
# UKTL's tensors on NTU RGB+D: 16 channels, the triplets of 25 joints, and 18 blocks.
NTU_BATCH, NTU_RANK = (BATCH, 16, 2300, 18), 8
SHRUNK = (
    {"n_frames": 60, "n_triplets": 60, "n_pivots": 8} if SCALE < 1 else {}
)  # UKTL, in a dry run


def with_backward(forward, x):
    """A call that gives the gradient of `x`, for a `forward` that returns a list of tensors."""
    import torch

    return lambda: torch.autograd.grad(sum(y.sin().sum() for y in forward(x)), x)[0]


class Layer(Operator):
    """A layer on random input."""

    params = [TARGETS, ["float32"]]
    repeat = (1, 5, 2.0)
    reference = "pytorch-portable"

    def random(self, *shape):
        import torch

        generator = torch.Generator().manual_seed(0)
        return self.array(torch.randn(shape, generator=generator).numpy()).requires_grad_()

    def through(self, layer, x):
        """The forward and backward pass of a layer that has no weights."""
        self.forward = lambda: layer(x)
        return with_backward(lambda x: [layer(x)], x)

    def uktl_step(self, x):
        """One SGD step of ``UKTL(25, 60)`` on the sequences `x`."""
        import torch

        from tenskern.nn import UKTL

        def build(**options):
            torch.manual_seed(0)
            return UKTL(25, 60, **SHRUNK, **options).to(x.device, x.dtype)

        self.model, labels = build(), torch.arange(len(x), device=x.device) % 60
        optimizer = torch.optim.SGD(self.model.parameters(), 0.1, 0.9)
        self.forward = lambda: build(dropout=0.0)(x[:2], labels[:2])[0][None]  # no random draws

        def step():
            optimizer.zero_grad()
            loss, _ = self.model(x, labels)
            loss.backward()
            optimizer.step()
            return loss

        return step

    def sample(self):
        return first_rows(self.forward())

    def best_seconds(self, call, repeats=1):
        """A baseline's time at its better thread setting."""
        import torch

        def run():
            call()
            synchronize(self.device)

        before, times = torch.get_num_threads(), []
        try:
            for threads in {1, cores()}:
                torch.set_num_threads(threads)
                times.append(seconds(run, repeats))
        finally:
            torch.set_num_threads(before)
        return min(times)


class ModeSubspaces(Layer):
    def prepare(self):
        from tenskern.nn import ModeSubspaceLayer

        self.x, layer = self.random(*NTU_BATCH), ModeSubspaceLayer(NTU_RANK)
        self.forward = lambda: layer(self.x[:2]).bases[1]
        return with_backward(lambda x: layer(x).bases, self.x)

    def sample(self):
        return span(self.forward())

    def speedup(self, left_vectors):
        def forward(x):
            unfoldings = (x.movedim(mode, 1).flatten(2) for mode in (1, 2, 3))
            return [left_vectors(matrix)[..., :NTU_RANK] for matrix in unfoldings]

        return self.best_seconds(with_backward(forward, self.x)) / seconds(self.run, 2)

    def track_speedup_over_svd(self, *parameters):
        """Against `torch.linalg.svd` of each unfolding, with autograd."""
        from torch.linalg import svd

        return self.speedup(lambda matrix: svd(matrix, full_matrices=False).U)

    track_speedup_over_svd.unit = "times"

    def track_speedup_over_transposed_svd(self, *parameters):
        """The same with wide unfoldings transposed first, which suits LAPACK better."""
        from torch.linalg import svd

        def left_vectors(matrix):
            if matrix.shape[1] < matrix.shape[2]:
                return svd(matrix.mT, full_matrices=False).Vh.mT
            return svd(matrix, full_matrices=False).U

        return self.speedup(left_vectors)

    track_speedup_over_transposed_svd.unit = "times"


class Pooling(Layer):
    """32 feature maps of 14 x 14: second order on 128 channels, and third order on 32."""

    params = [*Layer.params, [2, 3]]
    param_names = [*Layer.param_names, "order"]

    def prepare(self, order):
        from tenskern.nn import HigherOrderPooling

        channels = {2: 128, 3: 32}[order]
        layer = HigherOrderPooling(channels, order=order, method="tepn")
        return self.through(layer, self.random(BATCH, channels, 14, 14))


class TrainingStep(Layer):
    """One SGD step of ``UKTL(25, 60)`` on 32 sequences of 200 frames, each with two bodies."""

    def prepare(self):
        return self.uktl_step(self.random(BATCH, 2, 200, 25, 3).detach())

    def track_parameters(self, *parameters):
        return sum(x.numel() for x in self.model.parameters())

    track_parameters.unit = "parameters"
