# H100 and H200. These 16-bit tiles were the fastest without spills among 262 timed on an H100 80GB HBM3 with Triton 3.6.
# That was with the kernels of release 0.3. They have changed a little since, and have not been timed again.
measured: true
extends: sm_80
tiles:
  fast_attention/16: {ROWS: 2, GROUP: 8, BLOCK_Q: 64, BLOCK_K: 32, ONES: 8, num_warps: 4, num_stages: 4, maxnreg: 128}
  fast_attention_strided/16:
    {ROWS: 1, GROUP: 16, BLOCK_Q: 128, BLOCK_K: 32, ONES: 8, num_warps: 4, num_stages: 3, maxnreg: 168}
  fast_attention_unbiased/16: {ROWS: 1, GROUP: 1, BLOCK_Q: 64, BLOCK_K: 32, ONES: 8, num_warps: 4, num_stages: 3}
  project/16: {BLOCK: 64, BLOCK_OUT: 64, num_warps: 4, num_stages: 2}
  project/16/256: {BLOCK: 128, BLOCK_OUT: 64, num_warps: 8, num_stages: 3}
  project_gated/16: {BLOCK: 64, BLOCK_OUT: 32, num_warps: 4, num_stages: 2}
  transition/16: &transition {BLOCK: 64, BLOCK_HIDDEN: 32, num_warps: 4, num_stages: 3}
  transition/16/64: *transition
  transition/16/256: {BLOCK: 64, BLOCK_HIDDEN: 64, num_warps: 8, num_stages: 3}
  attention_output/16: {BLOCK: 64, BLOCK_HIDDEN: 128, num_warps: 4, num_stages: 1}
  attention_output/16/256: {BLOCK: 64, BLOCK_HIDDEN: 64, num_warps: 8, num_stages: 1}
  triangle_output/16: {BLOCK: 64, BLOCK_OUT: 32, num_warps: 4, num_stages: 1}
  triangle_output/32: {BLOCK: 16, BLOCK_OUT: 32, num_warps: 4, num_stages: 2, maxnreg: 255}
  outer_output/16: {BLOCK: 64, BLOCK_IN: 32, num_warps: 4, num_stages: 4}
# The runners-up, which another card or compiler may prefer.
candidates:
  fast_attention/16: [{num_stages: 3}, {ROWS: 3, GROUP: 5, num_stages: 3, maxnreg: 168}]
  project_gated/16: [{BLOCK: 128}]
  transition/16: [{BLOCK_HIDDEN: 64}]
  outer_output/16: [{BLOCK: 128, BLOCK_IN: 64, num_warps: 8, num_stages: 3}]
