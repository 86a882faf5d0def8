"""Where pickles of `Config` that release 0.1 wrote look for the class."""

from tenskern._arrays import Config

__all__ = ["Config"]
