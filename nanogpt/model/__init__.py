"""The GPT: its parameters, adapters and files."""

from .gpt import GPT, load

__all__ = ["GPT", "load"]
