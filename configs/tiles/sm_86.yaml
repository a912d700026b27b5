# Cards with 99 KiB of shared memory for a block (A10, A40, L4, L40S, RTX 30 and 40), and any without a table.
# The A100's tiles fit in that, but those replaced here would spill. None has been timed on a GPU.
measured: false
extends: sm_80
tiles:
  project/16/256: {BLOCK: 64, BLOCK_OUT: 64, num_warps: 8, num_stages: 2, maxnreg: 128}
  fast_attention/16: {ROWS: 2, GROUP: 8, BLOCK_Q: 64, BLOCK_K: 64, ONES: 8, num_warps: 4, num_stages: 3}
  fast_attention/16/16: &fast
    {ROWS: 2, GROUP: 8, BLOCK_Q: 64, BLOCK_K: 64, ONES: 8, num_warps: 4, num_stages: 3, maxnreg: 255}
  fast_attention_strided/16: *fast
  attention_masked/16: {ROWS: 1, GROUP: 1, BLOCK_Q: 64, BLOCK_K: 64, num_warps: 4, num_stages: 3}
  transition/16:
    {BLOCK: 128, BLOCK_HIDDEN: 16, BLOCK_OUT: 32, IN_REGISTERS: 1, num_warps: 4, num_stages: 3, maxnreg: 255}
  transition/16/256: {BLOCK: 64, BLOCK_HIDDEN: 32, num_warps: 8, num_stages: 2, maxnreg: 255}
  attention_output/16/256: {BLOCK: 64, BLOCK_HIDDEN: 32, num_warps: 8, num_stages: 2, maxnreg: 255}
candidates:
  fast_attention/16:
    - {ROWS: 1, GROUP: 16, BLOCK_Q: 128, BLOCK_K: 32, maxnreg: 168}
    - {BLOCK_Q: 128, BLOCK_K: 32, num_warps: 8}
