"""A training step of ``UKTL(25, 60)`` on 8 sequences of 200 frames, in float32."""

from .common import Operator, scaled

BATCH = scaled(8)


class Step(Operator):
    """The whole step with SGD, and the encoder's forward and backward passes alone."""

    params = [["pytorch-cpu", "pytorch-cuda"], ["float32"], ["model", "encoder"]]
    param_names = [*Operator.param_names, "part"]
    repeat = (3, 5, 10.0)

    def prepare(self, part):
        import torch

        from tenskern.nn import UKTL

        torch.manual_seed(0)
        model = UKTL(25, 60).to(self.device)
        model.head.nystroem.n_seen.fill_(180)  # as after a refresh: the pivots now stay put
        optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9)
        x, labels = torch.randn(BATCH, 200, 25, 3).to(self.device), torch.arange(BATCH)

        def step():
            optimizer.zero_grad()
            loss = model(x, labels)[0] if part == "model" else model.encode(x).square().mean()
            loss.backward()
            optimizer.step()
            return loss

        step()
        return step
