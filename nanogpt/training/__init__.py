"""Training: the step, the run around it, checkpoints, jobs and recipes."""

lazy from .job import Job
lazy from .one_call import finetune, train
lazy from .plan import Schedule
lazy from .recipes import PRESETS
lazy from .trainer import Trainer

__all__ = ["PRESETS", "Job", "Schedule", "Trainer", "finetune", "train"]
