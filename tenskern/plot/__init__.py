"""Matplotlib pictures of Gram matrices, spectra, subspaces, skeletons, timelines and uncertainty.

Each function draws on the ``ax`` that it is given, or on a new figure, and returns those Axes;
`skeleton_animation` returns its animation instead. Arrays may be of any backend, whichever is
active, and on any device: they are read on the host, without their gradients.
"""

from tenskern._utils import needs_extra as _needs_extra

with _needs_extra("plot", "tenskern.plot"):
    from tenskern.plot._curves import principal_angles, uncertainty
    from tenskern.plot._gram import gram_matrix, kernel_embedding
    from tenskern.plot._importance import importance
    from tenskern.plot._skeleton import explanation, skeleton_animation, skeleton_strip
    from tenskern.plot._tensor import mode_factors, spectrum
    from tenskern.plot._timeline import timeline

__all__ = [
    "explanation",
    "gram_matrix",
    "importance",
    "kernel_embedding",
    "mode_factors",
    "principal_angles",
    "skeleton_animation",
    "skeleton_strip",
    "spectrum",
    "timeline",
    "uncertainty",
]
