"""Differentially private synthetic text with Hot PATE.

The names in `__all__` are the public interface. Everything else may change.
"""

from .generation import Result, generate

__all__ = ["Result", "generate"]
