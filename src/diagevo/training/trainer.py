"""What GRPO and the supervised step share: the model to train, and running a trainer from its last checkpoint."""

import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from datasets import Dataset
from transformers import PrinterCallback, set_seed

from diagevo.base.console import is_first_process, progress, warn
from diagevo.base.errors import DiagevoError
from diagevo.models.loading import compute_dtype, load_format, load_model, saving_options, unsharded, with_new_adapter
from diagevo.models.processes import distributed
from diagevo.models.processes.watchdog import note_progress
from diagevo.recipe.schema import Recipe
from diagevo.training import fsdp
from diagevo.training.checkpoint import TrainingCheckpoint
from diagevo.training.job import Training, save_policy
from diagevo.training.monitor import Monitor
from diagevo.training.options import keep_deepspeed_weights_in_fp32

_STATEFUL_OPTIONS = ("optim", "sync_ref_model", "use_adaptive_entropy")


@torch.enable_grad()  # importing lighteval turns gradients off for the whole process
def run_trainer(
    recipe: Recipe,
    job: Training,
    columns: Mapping[str, Sequence[Any]],
    make_trainer: Callable[[Dataset, str], Any],
    destination: Path,
) -> list[dict[str, float]]:
    """Save the trained model and return each update's metrics. `make_trainer` takes the rows and an output folder."""
    with tempfile.TemporaryDirectory() as scratch, progress(job.label, job.updates, "update") as bar:
        checkpoint = _checkpoint(job)
        done = len(job.prompts) // job.updates * len(checkpoint.updates if checkpoint else ())
        dataset = Dataset.from_dict({name: rows[done:] for name, rows in columns.items()})
        trainer = make_trainer(dataset, str(job.log_dir) if recipe.report_to else scratch)
        for model in _models(trainer):
            model.register_forward_hook(note_progress)
        monitor = Monitor(trainer, job, checkpoint, recipe.runtime, bar)
        trainer.remove_callback(PrinterCallback)
        trainer.add_callback(monitor)
        try:
            # Without Triton, TRL would apply the output head to the prompts' tokens too. It has no option for this.
            with patch("trl.trainer.utils._use_triton", lambda device: True):
                trainer.train()
        finally:
            if "wandb" in recipe.report_to:
                import_module("wandb").finish()  # or the next stage would log into this run, from step 1 again
    if len(monitor.updates) != job.updates:
        raise DiagevoError(f"{job.label} made {len(monitor.updates)} of {job.updates} updates.")
    save_policy(trainer, destination)
    if distributed.rank() == 0:
        load_format(recipe.model).tokenizer.save_pretrained(destination)
    _dismantle(trainer)
    return monitor.updates


def fit_to_machine(config: Any, recipe: Recipe) -> None:
    config._n_gpu = min(config.n_gpu, 1)  # one process drives one GPU; TRL refuses DataParallel
    if config.deepspeed_plugin:
        keep_deepspeed_weights_in_fp32(config.deepspeed_plugin.deepspeed_config, recipe.runtime)


def _models(trainer: Any) -> list[Any]:
    """Return the policy, and its KL reference if that is a model of its own."""
    return [model for model in (trainer.model_wrapped, getattr(trainer, "ref_model", None)) if model is not None]


def save_unchanged(recipe: Recipe, start: Path | None, destination: Path, seed: int) -> None:
    """Save a role that is not trained, so that its round has the same files as any other. All ranks call this."""
    if distributed.rank() == 0 and start:
        shutil.copytree(start, destination)
    elif distributed.rank() == 0:
        with unsharded():
            model = _adapted(recipe, None, seed) if recipe.lora else load_model(recipe.model, None, torch.float32)
        model.save_pretrained(destination, **saving_options(model))
        load_format(recipe.model).tokenizer.save_pretrained(destination)


def _checkpoint(job: Training) -> TrainingCheckpoint | None:
    if stateful := [name for name in _STATEFUL_OPTIONS if job.role.trl.get(name)]:
        if is_first_process():
            warn(
                f"{job.label} takes no checkpoints, because they would lack the state of the TRL option {stateful[0]}."
            )
        return None
    return TrainingCheckpoint(job, job.unfinished, distributed.launched_sharding()) if job.unfinished else None


def _dismantle(trainer: Any) -> None:
    """DeepSpeed's hooks and accelerate's state would keep the models alive, and their GPU memory."""
    if trainer.is_deepspeed_enabled:
        for engine in _models(trainer):
            engine.destroy()
        import_module("deepspeed.runtime.zero.parameter_offload").FWD_MODULE_STACK.clear()
    trainer.accelerator.free_memory()


def policy(recipe: Recipe, job: Training) -> tuple[Any, dict[str, Any] | None]:
    """Return the model to train, or its name and the arguments with which TRL loads it and its reference."""
    # fp32 weights even when computing in bf16, whose rounding would erase a step of 1e-6.
    if fsdp.loads_once(recipe):
        return fsdp.load_on_first_rank(recipe, job.start, torch.float32), None
    if recipe.lora is None:
        revision = None if job.start else recipe.model.revision
        init_kwargs = {"dtype": "float32", "revision": revision, "use_safetensors": True, "device_map": None}
        return str(job.start or recipe.model.name), init_kwargs
    return _adapted(recipe, job.start, job.seed), None


def _adapted(recipe: Recipe, start: Path | None, seed: int) -> Any:
    model = load_model(recipe.model, start, compute_dtype(recipe.runtime), trainable=True)
    if start:
        return model
    set_seed(seed)  # the adapter's first weights are random
    return with_new_adapter(model, recipe)
