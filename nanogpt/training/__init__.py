"""Training: the step, the run around it, checkpoints, jobs and recipes."""

from .job import Job
from .one_call import finetune, train
from .plan import Schedule
from .recipes import PRESETS
from .trainer import Trainer

__all__ = ["PRESETS", "Job", "Schedule", "Trainer", "finetune", "train"]
