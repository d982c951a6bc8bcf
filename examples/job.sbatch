#!/bin/bash
# One node, whose cores and memory scalekc takes from the allocation. Submit it from an environment
# that has scalekc: sbatch job.sbatch job.toml
#SBATCH --job-name=scalekc
#SBATCH --cpus-per-task=2
#SBATCH --mem=4G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120

# Shortly before the time limit, queue the job again. The next run goes on from the checkpoint.
trap 'kill "$run"; wait "$run"; scontrol requeue "$SLURM_JOB_ID"' USR1
scalekc run "$1" &
run=$!
wait "$run"
