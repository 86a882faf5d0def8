"""Where pickles that release 0.1 wrote look for contraction plans."""

from tenskern._arrays import ContractionPlan, Product, plan_contraction
from tenskern._arrays import MatrixStack as Layout
from tenskern._arrays import Reduction as Preparation

__all__ = ["ContractionPlan", "Layout", "Preparation", "Product", "plan_contraction"]
