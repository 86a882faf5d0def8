"""Where pickles of a `ContractionPlan` that release 0.1 wrote look for its classes."""

from tenskern._arrays import ContractionPlan, Product
from tenskern._arrays import MatrixStack as Layout
from tenskern._arrays import Reduction as Preparation

__all__ = ["ContractionPlan", "Layout", "Preparation", "Product"]
