"""The presets' former place."""

from tenskern.nn._training._presets import PRESETS

__all__ = ["PRESETS"]
