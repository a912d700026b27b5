# Cards with 99 KiB of shared memory for a block (A10, A40, L4, L40S, RTX 30 and 40), and any without a table.
# The A100's tiles fit in that; none has been timed on a GPU.
measured: false
extends: sm_80
tiles:
  # Here it spills with four warps, or without the cap.
  transition/16/256: {BLOCK: 64, BLOCK_HIDDEN: 32, num_warps: 8, num_stages: 2, maxnreg: 255}
