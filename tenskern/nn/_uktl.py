"""Uncertainty-driven kernel tensor learning, from skeletons to logits."""

import math
import reprlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tenskern._arrays import LabelsLike
from tenskern._store import Versioned
from tenskern._utils import check_choice, check_int, check_number, check_positive
from tenskern.nn._baselines import KernelPCAHead, MeanHead, TensorPCAHead
from tenskern.nn._encoder import Encoder
from tenskern.nn._head import KernelHead
from tenskern.nn._inputs import checked_inputs, checked_parents, input_names, joint_inputs
from tenskern.nn._room import ensure_room
from tenskern.nn._skeletons import SCALES, TIMINGS, normalised, padded
from tenskern.nn._statistics import refitting, widened
from tenskern.nn._subspaces import COMBINATIONS, PENALTIES
from tenskern.nn._whitened_head import WhitenedHead

VARIANTS = ("backbone", "kernel-pca", "tensor-pca", "ktl", "uktl", "whitened")


class UKTL(Versioned, nn.Module):
    r"""Uncertainty-driven kernel tensor learning (UKTL): from skeleton sequences to class logits.

    Each body is centred, brought to `n_frames`, scaled and cut into blocks of frames. An MLP
    embeds each joint of each block, and a higher-order transformer turns these into a (channels,
    triplets of joints, blocks) tensor, averaged over the bodies. A `KernelHead` and a linear
    classifier follow. The defaults are the paper's configuration for NTU RGB+D.

    ``model(x)`` gives the (batch, n_classes) logits :math:`z`. ``model(x, labels)``, with labels
    :math:`y` that count from 0, gives ``(loss, logits)``, where

    .. math::

        \text{loss} = \frac{1}{n} \sum_{i=1}^{n} \operatorname{CE}(z_i, y_i) + \beta \, P(\sigma),

    CE is the cross-entropy and :math:`P` is `SigmaNet.penalty` of the uncertainties.

    `x` is (batch, frames, joints, coordinates), or has an axis of bodies after the batch, or is a
    list of such sequences of any lengths. NaN marks a missing joint. Frames and bodies that are
    all zeros or NaN are padding, and are left out. A list is always read as sequences, so unpack
    what a ``DataLoader`` yields: ``[x]`` with a whole batch in `x` is one sequence of many bodies.

    In evaluation mode the preprocessing and the encoder pass ``torch.compile(fullgraph=True)`` and
    ``torch.export``, with any batch size and length. The model then skips its check for infinite
    input, and encodes padded bodies before it masks them. Under ``DistributedDataParallel``, get
    the loss as ``wrapped(x, labels)``, and call `refresh` in every process.

    The "kernel-pca" variant stores whole tensors as its pivots: 477 MB of them with the defaults
    on 25 joints.

    Parameters
    ----------
    n_joints
        The joints of a skeleton; at least 3.
    n_classes
        The number of classes, and of logits.
    n_coordinates
        The coordinates of a joint.
    centre
        The joint that is moved to the origin in every frame.
    n_frames
        The length that every body is brought to.
    timing
        How it gets there. "repeat" cycles a shorter body and samples a longer one evenly, as in
        the paper; "stretch" interpolates both. "motion" spaces the frames mostly by how far the
        pose has moved, which evens out pauses and changes of pace.
    scale
        "axis" fits each axis into [-1, 1], as in the paper. "body" keeps the proportions, and
        makes the coordinates' root mean square 1/2.
    motion_gain
        What each joint's distance from its mean position is multiplied by. Above 1, small
        movements stand out from the pose.
    block_length
        The frames in a block.
    stride
        The frames from the start of one block to the next.
    hidden
        The MLP's width.
    channels
        The transformer's width.
    n_layers
        The transformer's depth. Its last layer leads from joints to triplets.
    n_heads
        Its attention heads, which must divide `channels`.
    n_triplets
        The most joint triplets to use; by default all. A subset is fixed, and evenly spread.
    dropout
        The dropout before the MLP's last layer.
    centre_channels
        Subtract from each triplet's channels their mean over the blocks, so that the subspaces
        describe change rather than the resting pose.
    variant
        What reads the tensor. The paper's are "uktl"; "ktl", without uncertainty; "tensor-pca",
        the tensor's core of side `rank`; "kernel-pca", ``n_pivots / 2`` components of an RBF
        kernel on the flattened tensor; and "backbone", its mean over the triplets. "whitened" is
        this library's: the square roots of the second moments of the channels and of the
        triplets, by whitened pooling. It takes at most 256 triplets.
    rank
        The dimension of the subspaces: one for all modes, or one for each. A mode that is
        smaller takes its own size.
    n_pivots
        The reference items that the kernel compares each sequence with; each gives a feature.
    bandwidth
        The width of each mode's Gaussian kernel; by default the root of the mean rank.
    combine
        How the modes' kernels are joined: their "sum", their "product", or a learned mix of "both".
    penalty
        The kind of :math:`P`: "batch", the paper's Eq. 22, which raises the uncertainties; or
        "likelihood", their logarithm, which lowers them.
    penalty_weight
        Its weight, :math:`\beta`.
    label_smoothing
        The share of each target that is spread evenly over all classes.
    inputs
        What the MLP sees of each joint, one or more of: "joints", its position; "bones", the
        direction from its parent to it; and "velocities", its change of position, scaled so that
        a body's have a root mean square of 1/2.
    parents
        Each joint's parent, with the root as its own. "bones" needs it.

    Attributes
    ----------
    shape : (channels, triplets, blocks)
        The shape of one sequence's tensor.
    encoder, head, classifier : torch.nn.Module
        The three stages.

    Examples
    --------
    >>> model = UKTL(6, 4, n_frames=20, block_length=5, stride=3, rank=3, n_pivots=8)
    >>> x, labels = torch.randn(12, 30, 6, 3), torch.arange(12) % 4
    >>> model.refresh([x])
    >>> loss, logits = model(x, labels)
    >>> loss.backward()
    >>> logits.shape, [tuple(sigma.shape) for sigma in model.uncertainty(x)]
    (torch.Size([12, 4]), [(12, 3), (12, 3), (12, 3)])

    See Also
    --------
    train : Fits the model to raw sequences, with schedules, validation and checkpoints.
    KernelHead : The head alone, for any encoder.
    """

    def __init__(
        self,
        n_joints: int,
        n_classes: int,
        *,
        n_coordinates: int = 3,
        centre: int = 0,
        n_frames: int = 200,
        timing: str = "repeat",
        scale: str = "axis",
        motion_gain: float = 1.0,
        block_length: int = 30,
        stride: int = 10,
        hidden: int = 256,
        channels: int = 16,
        n_layers: int = 2,
        n_heads: int = 4,
        n_triplets: int | None = None,
        dropout: float = 0.1,
        centre_channels: bool = False,
        variant: str = "uktl",
        rank: int | Sequence[int] = 8,
        n_pivots: int = 180,
        bandwidth: float | None = None,
        combine: str = "both",
        penalty: str = "batch",
        penalty_weight: float = 0.01,
        label_smoothing: float = 0.0,
        inputs: str | Sequence[str] = "joints",
        parents: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(centre_channels, bool):
            raise TypeError(f"centre_channels must be True or False, got {centre_channels!r}")
        self._config: dict[str, Any] = {
            "n_joints": check_int("n_joints", n_joints, least=3),
            "n_classes": check_int("n_classes", n_classes),
            "n_coordinates": check_int("n_coordinates", n_coordinates),
            "centre": check_int("centre", centre, least=0),
            "n_frames": check_int("n_frames", n_frames),
            "timing": check_choice("timing", timing, TIMINGS),
            "scale": check_choice("scale", scale, SCALES),
            "motion_gain": check_positive("motion_gain", motion_gain),
            "block_length": check_int("block_length", block_length),
            "stride": check_int("stride", stride),
            "hidden": check_int("hidden", hidden),
            "channels": check_int("channels", channels),
            "n_layers": check_int("n_layers", n_layers),
            "n_heads": check_int("n_heads", n_heads),
            "n_triplets": None if n_triplets is None else check_int("n_triplets", n_triplets),
            "dropout": check_number("dropout", dropout, least=0, most=1),
            "centre_channels": centre_channels,
            "variant": check_choice("variant", variant, VARIANTS),
            "rank": (
                [check_int("rank", r) for r in rank]
                if isinstance(rank, Sequence)
                else check_int("rank", rank)
            ),
            "n_pivots": check_int("n_pivots", n_pivots),
            "bandwidth": None if bandwidth is None else check_positive("bandwidth", bandwidth),
            "combine": check_choice("combine", combine, COMBINATIONS),
            "penalty": check_choice("penalty", penalty, PENALTIES),
            "penalty_weight": check_number("penalty_weight", penalty_weight, least=0),
            "label_smoothing": check_number("label_smoothing", label_smoothing, least=0, most=1),
            "inputs": checked_inputs(inputs),
            "parents": checked_parents(parents, n_joints),
        }
        names = input_names(self._config["inputs"])
        if "bones" in names and parents is None:
            raise ValueError("inputs names 'bones', which needs parents=, each joint's parent")
        self.shape = _tensor_shape(self._config)
        cure = "lower n_frames or n_triplets, or raise stride"
        ensure_room(f"each sequence's tensor of shape {self.shape}", math.prod(self.shape), cure)
        self.encoder = Encoder(
            n_joints,
            n_coordinates * len(names),
            block_length=block_length,
            stride=stride,
            hidden=hidden,
            channels=channels,
            n_layers=n_layers,
            n_heads=n_heads,
            n_triplets=self.shape[1],
            dropout=dropout,
        )
        self.head, size = _head(self.shape, self._config)
        ensure_room("the classifier", size * n_classes, "use fewer classes or a smaller head")
        self.classifier = nn.Sequential(nn.LayerNorm(size), nn.Linear(size, n_classes))

    @property
    def config(self) -> dict[str, Any]:
        """Plain values, such that ``UKTL(**model.config)`` has the same architecture."""
        return {name: x.copy() if isinstance(x, list) else x for name, x in self._config.items()}

    def forward(self, x: Any, labels: LabelsLike = None) -> Any:
        encoded: Any = self.encode(x)
        if labels is None:
            return self.classifier(self.head(encoded))
        config = self._config
        penalty: Tensor | float = 0.0
        labels = _checked_labels(labels, encoded, config["n_classes"])
        if isinstance(self.head, KernelHead):
            encoded = self.head.subspaces(encoded)
            penalty = self.head.penalty(encoded, kind=config["penalty"])
        logits = self.classifier(self.head(encoded))
        loss = nn.functional.cross_entropy(
            widened(logits), labels, label_smoothing=config["label_smoothing"]
        )
        return loss + config["penalty_weight"] * penalty, logits

    def encode(self, x: Any) -> Tensor:
        """The (batch, channels, triplets, blocks) tensors, averaged over each sequence's bodies.

        Parameters
        ----------
        x
            A batch of sequences, in any form that the model takes.

        See Also
        --------
        KernelHead : Turns such tensors into features.
        """
        config, like = self._config, self.encoder.joints
        batch = padded(x, config["n_joints"], config["n_coordinates"], like)
        steps = {name: config[name] for name in ("n_frames", "centre", "timing", "scale")}
        bodies, present = normalised(batch, **steps)
        bodies = joint_inputs(bodies, config["inputs"], config["parents"], config["motion_gain"])
        tensors = self.encoder(bodies.to(like.dtype))
        if config["centre_channels"]:
            tensors = tensors - tensors[..., :1]  # so that equal blocks leave no rounding
            tensors = tensors - tensors.mean(3, keepdim=True)
        if torch.compiler.is_compiling():
            totals = (tensors.unflatten(0, present.shape) * present[..., None, None, None]).sum(1)
        elif len(tensors) == len(batch):
            return tensors
        else:  # the sum keeps the encoder's order in memory, which saves transposing twice
            totals = torch.zeros_like(tensors[: len(batch)])
            totals = totals.index_add_(0, present.nonzero()[:, 0], tensors)
        return totals / present.sum(1)[:, None, None, None]

    def uncertainty(self, x: Any) -> tuple[Tensor, ...]:
        """The (batch, rank) uncertainties of the channel, triplet and block modes.

        They lie between 0.25 and 2, and the kernel trusts directions with low values more. Column
        k belongs to the mode's k-th singular vector.

        Parameters
        ----------
        x
            A batch of sequences, in any form that the model takes.

        See Also
        --------
        tenskern.plot.uncertainty : Draws them.
        """
        if self._config["variant"] != "uktl":
            raise ValueError(
                f"variant {self._config['variant']!r} learns no uncertainty; use variant='uktl'"
            )
        return self.head.uncertainty(self.encode(x))

    def refresh(self, batches: Iterable[Any]) -> None:
        """Cluster the pivots anew, and refit any PCA, on an iterable of input batches.

        Call it before training and every few epochs; under `torch.distributed`, in every process.

        Parameters
        ----------
        batches
            Each is an `x` alone: from a `DataLoader`, pass ``(batch[0] for batch in loader)``.

        See Also
        --------
        Nystroem.refresh : How the pivots are found.
        """
        with refitting(self, batches):
            self.head.refresh(map(self.encode, batches))


def _tensor_shape(config: dict[str, Any]) -> tuple[int, int, int]:
    """(channels, triplets, blocks), if the options agree."""
    joints, frames = config["n_joints"], config["n_frames"]
    every = math.comb(joints, 3)
    for name, most, what in (
        ("centre", joints - 1, "the last joint's index"),
        ("block_length", frames, "n_frames"),
    ):
        if config[name] > most:
            raise ValueError(f"{name} is {config[name]}, but must be at most {most}, {what}")
    if config["channels"] % config["n_heads"]:
        raise ValueError(
            f"channels is {config['channels']}, but must be a multiple of n_heads, "
            f"{config['n_heads']}"
        )
    blocks = (frames - config["block_length"]) // config["stride"] + 1
    if blocks == 1 and config["centre_channels"]:
        raise ValueError(
            f"n_frames={frames} makes one block, which centre_channels=True would erase; lower "
            "block_length or stride"
        )
    return config["channels"], min(config["n_triplets"] or every, every), blocks


def _head(shape: tuple[int, int, int], config: dict[str, Any]) -> tuple[Any, int]:
    """The variant's head, and the number of its features."""
    variant, rank, count = config["variant"], config["rank"], config["n_pivots"]
    asked = rank if isinstance(rank, list) else [rank] * 3
    if len(asked) != 3:
        raise ValueError(f"rank is {rank}; give one, or three: for channels, triplets and blocks")
    ranks = list(map(min, asked, shape))
    if variant in ("ktl", "uktl"):
        options = {name: config[name] for name in ("bandwidth", "combine")}
        return KernelHead(shape, ranks, count, uncertainty=variant == "uktl", **options), count
    head: MeanHead | KernelPCAHead | TensorPCAHead | WhitenedHead
    if variant == "backbone":
        head = MeanHead(shape)
    elif variant == "whitened":
        head = WhitenedHead(shape)
    else:
        head = (
            KernelPCAHead(shape, count) if variant == "kernel-pca" else TensorPCAHead(shape, ranks)
        )
    return head, head.size


def _checked_labels(labels: LabelsLike, batch: Tensor, n_classes: int) -> Tensor:
    if isinstance(labels, np.ndarray):
        labels = labels.copy()  # PyTorch objects to arrays that are reversed or read-only
    try:
        labels = torch.as_tensor(labels, device=batch.device)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(
            f"labels is {reprlib.repr(labels)}, but must hold one whole number for each sequence; "
            "number the classes with numpy.unique(labels, return_inverse=True)"
        ) from error
    if labels.is_floating_point() or labels.is_complex() or labels.shape != batch.shape[:1]:
        raise ValueError(
            f"labels is {labels.dtype} of shape {tuple(labels.shape)}, but must hold one whole "
            f"number for each of the {len(batch)} sequences"
        )
    labels = labels.long()
    if torch.compiler.is_compiling():
        return labels
    least, most = int(labels.min()), int(labels.max())
    if least < 0 or most >= n_classes:
        raise ValueError(
            f"labels run from {least} to {most}, but must count the classes from 0 to "
            f"{n_classes - 1}"
        )
    return labels
