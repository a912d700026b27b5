#!/usr/bin/env bash
# sbatch examples/slurm_one_node.sh complex.fasta
#
# First, on a login node:
#   foldchunk weights
#   foldchunk msa complex.fasta msas --msa-mode mmseqs2_uniref_env
#   foldchunk plan complex.fasta --gpu a100-80gb --gpus 4      (gives --mem, and a guide to --time)
#
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --mem=120G
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# The warning must leave time to finish one block and write a checkpoint.
#SBATCH --signal=USR1@1200

srun foldchunk fold "$1" results --alignments msas --gpus 4
status=$?
if [ "$status" -eq 75 ]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
