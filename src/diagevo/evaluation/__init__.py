"""Scores a model on benchmarks through lighteval, and compares scores.

Only `worker`, `task_configs`, `sampler_model` and `lighteval_backends` import lighteval. That import is slow and turns
PyTorch's gradients off, so a run never makes it in its own process.
"""

from pathlib import Path

METRIC_PATH = str(Path(__file__).with_name("answer_accuracy"))  # for `evaluate.load`
