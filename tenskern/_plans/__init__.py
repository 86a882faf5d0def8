"""Planned contractions: the planner, the steps that plans run, and their chunks and tiles."""

from tenskern._plans import _simplex as simplices
from tenskern._plans._blocks import BlockMeasure, sum_of_products
from tenskern._plans._numba import RATIOS, VOLUME
from tenskern._plans._plan import ContractionPlan
from tenskern._plans._planner import Strategy, cached_plan
from tenskern._plans._run import contract_chunk
from tenskern._plans._symmetric import VECTOR_BLOCK, moment_cost, moment_gradient, monomials
from tenskern._plans._tiles import ContractionTiles
from tenskern._plans._whole import map_contraction, route_room

__all__ = [
    "RATIOS",
    "VECTOR_BLOCK",
    "VOLUME",
    "BlockMeasure",
    "ContractionPlan",
    "ContractionTiles",
    "Strategy",
    "cached_plan",
    "contract_chunk",
    "map_contraction",
    "moment_cost",
    "moment_gradient",
    "monomials",
    "route_room",
    "simplices",
    "sum_of_products",
]
