#!/usr/bin/env bash
# One run on several machines. From a folder that all of them share, with the environment active:
#   sbatch recipes/accelerate_configs/slurm.sh qwen3-8b --output-dir runs/qwen3-8b
# A job that is requeued resumes the run.
#SBATCH --job-name=diagevo
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
# All of each machine's memory, which --exclusive alone does not give.
#SBATCH --mem=0
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --time=48:00:00
set -euo pipefail

export CONFIG=${CONFIG:-recipes/accelerate_configs/fsdp.yaml}
export PROCESSES=$((SLURM_NNODES * SLURM_GPUS_ON_NODE))
export PORT=$((20000 + SLURM_JOB_ID % 10000))
FIRST_MACHINE=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
export FIRST_MACHINE

# In single quotes, so that each machine fills in its own SLURM_NODEID.
srun --kill-on-bad-exit=1 bash -c 'exec accelerate launch --config_file "$CONFIG" \
  --num_machines "$SLURM_NNODES" --num_processes "$PROCESSES" --machine_rank "$SLURM_NODEID" \
  --main_process_ip "$FIRST_MACHINE" --main_process_port "$PORT" --rdzv_backend static \
  -m diagevo run "$@"' diagevo "$@"
