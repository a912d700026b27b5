#!/usr/bin/env bash
# sbatch examples/slurm_several_nodes.sh complex.fasta
#
# One task for each GPU; all eight share each prediction. The weights and results/ must be visible on every
# node. Prepare as in slurm_one_node.sh; --mem is the plan's host RAM divided by the number of nodes.
#
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --mem=260G
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# The warning must leave time to finish one block and write a checkpoint.
#SBATCH --signal=USR1@1800

# Without binding, each task sees its node's other GPUs, which NCCL needs for direct links.
srun --gpu-bind=none foldchunk fold "$1" results --alignments msas
status=$?
if [ "$status" -eq 75 ]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
