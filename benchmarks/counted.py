"""Runs a command of diagevo, and counts the operations of its linear layers by stage, in the run's operations.json.

Attention and the output head in training, which TRL computes by itself, are left out. So the count is a lower bound.
"""

import json
import sys
import time
from collections import Counter
from pathlib import Path

from diagevo.base.allocation import allocate_cheaply

COUNTED, OPERATIONS = (sys.executable, __file__), "operations.json"


def matrix_product_rate() -> float:
    """Return the best operations a second on large matrices, on the device and in the precision of a run."""
    import torch

    from diagevo.models.loading import compute_dtype, device
    from diagevo.recipe.schema import Runtime

    matrix, times = torch.randn(2048, 2048, dtype=compute_dtype(Runtime()), device=device(Runtime())), []
    for _ in range(8):
        started = time.perf_counter()
        float((matrix @ matrix)[0, 0])
        times.append(time.perf_counter() - started)
    return 2 * len(matrix) ** 3 / min(times)


def main() -> None:
    allocate_cheaply()  # the command would, but only after the import below
    import torch

    from diagevo import cli
    from diagevo.runner import execution

    by_stage, execute, stage = Counter(), execution.execute, None

    def count(layer, inputs, output):
        if isinstance(layer, torch.nn.Linear):
            gradients = output.requires_grad * (inputs[0].requires_grad + layer.weight.requires_grad)
            by_stage[stage] += 2 * inputs[0].numel() * layer.out_features * (1 + gradients)

    def noted(context, *arguments):
        nonlocal stage
        stage = context.stage
        return execute(context, *arguments)

    torch.nn.modules.module.register_module_forward_hook(count)
    execution.execute = noted
    status = cli.main()
    Path(sys.argv[sys.argv.index("--output-dir") + 1], OPERATIONS).write_text(json.dumps(by_stage))
    sys.exit(status)


if __name__ == "__main__":
    main()
