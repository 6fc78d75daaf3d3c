#!/bin/bash
# One node: sbatch deploy/run.sbatch IMAGES --out STORE
# `bovwdist submit slurm --nodes 4 --dry-run` prints a script for several.
#SBATCH --job-name=bovwdist
#SBATCH --nodes=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=34G
#SBATCH --time=12:00:00
#SBATCH --requeue
set -euo pipefail
exec bovwdist run --workers "$SLURM_CPUS_PER_TASK" "$@"
