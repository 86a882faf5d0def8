"""Where pickles that release 0.1 wrote look for `TooLargeError`."""

from tenskern._engine import TooLargeError

__all__ = ["TooLargeError"]
