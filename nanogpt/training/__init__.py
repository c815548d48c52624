"""Training: the step, the loop around it, its data, and recipes."""

from .recipes import PRESETS, train
from .trainer import Trainer

__all__ = ["PRESETS", "Trainer", "train"]
