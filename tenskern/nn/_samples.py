"""Where stored pickles of a `TrainedModel` look for its preprocessing."""

from tenskern.nn._training._samples import Preprocessor as Preparation

__all__ = ["Preparation"]
