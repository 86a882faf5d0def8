"""What the packages above this one use of it, beyond its public names."""

from tenskern.backend._contract import contract_chunk, scheduled

__all__ = ["contract_chunk", "scheduled"]
