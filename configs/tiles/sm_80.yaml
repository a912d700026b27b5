# A100. Chosen from compiler output (no spills, wide loads); none has been timed on a GPU.
# An entry is kernel/BITS or kernel/BITS/WIDTH. `foldchunk bench tune` measures better ones.
measured: false
tiles:
  layer_norm/16: {ELEMENTS: 4096, num_warps: 4}
  layer_norm/32: {ELEMENTS: 2048, num_warps: 4}
  project/16: {BLOCK: 128, BLOCK_OUT: 64, num_warps: 8, num_stages: 2}
  project/16/256: {BLOCK: 64, BLOCK_OUT: 64, num_warps: 8, num_stages: 2, maxnreg: 128}
  project/32: {BLOCK: 64, BLOCK_OUT: 16, num_warps: 4, num_stages: 1, maxnreg: 255}
  project/32/256: {BLOCK: 16, BLOCK_OUT: 32, num_warps: 4, num_stages: 1, maxnreg: 255}
  project_gated/16: {BLOCK: 128, BLOCK_OUT: 32, num_warps: 8, num_stages: 2}
  project_gated/32: {BLOCK: 16, BLOCK_OUT: 32, num_warps: 4, num_stages: 1, maxnreg: 255}
  fast_attention/16: {ROWS: 2, GROUP: 8, BLOCK_Q: 128, BLOCK_K: 32, ONES: 8, num_warps: 4, num_stages: 3}
  fast_attention_strided/16: {ROWS: 2, GROUP: 8, BLOCK_Q: 64, BLOCK_K: 64, ONES: 8, num_warps: 4, num_stages: 3}
  fast_attention_unbiased/16: {ROWS: 1, GROUP: 1, BLOCK_Q: 128, BLOCK_K: 64, ONES: 8, num_warps: 4, num_stages: 3}
  attention/16: {ROWS: 2, GROUP: 8, BLOCK_Q: 64, BLOCK_K: 64, num_warps: 4, num_stages: 3}
  attention/32: {ROWS: 1, GROUP: 16, BLOCK_Q: 64, BLOCK_K: 32, num_warps: 4, num_stages: 2}
  attention_unbiased/16: {ROWS: 1, GROUP: 1, BLOCK_Q: 128, BLOCK_K: 64, num_warps: 4, num_stages: 3}
  attention_unbiased/32: {ROWS: 1, GROUP: 1, BLOCK_Q: 64, BLOCK_K: 32, num_warps: 4, num_stages: 2}
  attention_masked/16: {ROWS: 1, GROUP: 1, BLOCK_Q: 64, BLOCK_K: 64, num_warps: 4, num_stages: 3}
  attention_masked/32: {ROWS: 1, GROUP: 1, BLOCK_Q: 64, BLOCK_K: 32, num_warps: 4, num_stages: 2}
  transition/16: {BLOCK: 128, BLOCK_HIDDEN: 64, num_warps: 8, num_stages: 2}
  transition/16/256: {BLOCK: 64, BLOCK_HIDDEN: 32, num_warps: 4, num_stages: 2, maxnreg: 255}
  transition/32: {BLOCK: 32, BLOCK_HIDDEN: 32, num_warps: 8, num_stages: 1, maxnreg: 255}
  transition/32/256: {BLOCK: 16, BLOCK_HIDDEN: 64, num_warps: 8, num_stages: 1, maxnreg: 255}
  attention_output/16: {BLOCK: 64, BLOCK_HIDDEN: 32, num_warps: 4, num_stages: 2}
  attention_output/16/256: {BLOCK: 64, BLOCK_HIDDEN: 32, num_warps: 4, num_stages: 2, maxnreg: 255}
  attention_output/32: {BLOCK: 32, BLOCK_HIDDEN: 32, num_warps: 8, num_stages: 1, maxnreg: 255}
  attention_output/32/256: {BLOCK: 16, BLOCK_HIDDEN: 64, num_warps: 8, num_stages: 1, maxnreg: 255}
  triangle_output/16: {BLOCK: 64, BLOCK_OUT: 32, num_warps: 4, num_stages: 2}
  triangle_output/32: {BLOCK: 16, BLOCK_OUT: 32, num_warps: 4, num_stages: 1, maxnreg: 255}
  outer_output/16: {BLOCK: 128, BLOCK_IN: 64, num_warps: 8, num_stages: 3}
  outer_output/32: {BLOCK: 32, BLOCK_IN: 32, num_warps: 4, num_stages: 2}
  point_attention/32: {BLOCK_Q: 32, BLOCK_K: 32, num_warps: 4, num_stages: 1}
  pair_attention/32: {BLOCK_K: 32, num_warps: 4, num_stages: 2}
# Changes to an entry that a long job times against it on its own card.
candidates:
  fast_attention/16:
    - {BLOCK_Q: 64, BLOCK_K: 64}
    - {BLOCK_Q: 64, maxnreg: 168}
    - {ROWS: 1, GROUP: 16, maxnreg: 168}
  fast_attention_strided/16: [{BLOCK_K: 32, maxnreg: 168}]
  attention/16: [{BLOCK_K: 32, maxnreg: 168}]
  outer_output/16: [{BLOCK: 64, num_warps: 4}]
  project_gated/16: [{BLOCK: 64, num_warps: 4}]
  transition/16: [{BLOCK: 64, num_warps: 4}]
