"""Descriptors, Gram matrices and features that are larger than memory."""

from tenskern.distributed._stored import StoredMatrix, open_stored

__all__ = ["StoredMatrix", "open_stored"]
