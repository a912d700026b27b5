# Cards with 99 KiB of shared memory for a block (A10, A40, L4, L40S, RTX 30 and 40), and any without a table.
# The A100's tiles fit in that; none has been timed on a GPU.
measured: false
extends: sm_80
tiles: {}
