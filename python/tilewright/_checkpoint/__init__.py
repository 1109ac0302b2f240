"""Reads and writes safetensors checkpoints."""

from .reading import Checkpoint, load

__all__ = ["Checkpoint", "load"]
