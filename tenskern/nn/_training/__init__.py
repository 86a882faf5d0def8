"""Training `UKTL` on raw sequences, and the checkpoints that it writes."""

from tenskern.nn._training._train import train
from tenskern.nn._training._trained import TrainedModel, load_model

__all__ = ["TrainedModel", "load_model", "train"]
