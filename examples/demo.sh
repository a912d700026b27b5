#!/usr/bin/env bash
# Fold examples/zipper.fasta: with DeepMind's weights if they can be had, otherwise with random ones. Then report it.
set -euo pipefail
outdir=${1:-out/demo}
fold=(foldchunk fold "$(dirname "$0")/zipper.fasta" "$outdir" --msa-mode single_sequence --num-models 1)

if foldchunk weights --model-order 1; then
  "${fold[@]}" --num-recycle 3
else
  "${fold[@]}" --num-recycle 0 --untrained
  cat >&2 <<'NOTICE'

################################################################################
#  THE WEIGHTS COULD NOT BE DOWNLOADED, SO THIS DEMO USED UNTRAINED ONES.      #
#  THE STRUCTURE IS RANDOM. It shows only that foldchunk runs on this machine. #
################################################################################
NOTICE
fi
foldchunk report "$outdir" --output "$outdir/report.html"
