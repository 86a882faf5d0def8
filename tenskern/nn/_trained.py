"""Where stored pickles look for a `TrainedModel`."""

from tenskern.nn._training import TrainedModel, load_model

__all__ = ["TrainedModel", "load_model"]
