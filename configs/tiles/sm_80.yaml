# A100. Chosen from compiler output (no spills, wide loads); none has been timed on a GPU.
# In 16 bits, each keeps at least two programs on a multiprocessor. With 2 stages, a loop would wait for each load.
# An entry is kernel/BITS or kernel/BITS/WIDTH. `foldchunk bench tune` measures better ones.
measured: false
tiles:
  layer_norm/16: {ELEMENTS: 4096, num_warps: 4}
  layer_norm/32: {ELEMENTS: 2048, num_warps: 4}
  project/16: &rows {BLOCK: 128, BLOCK_OUT: 32, IN_REGISTERS: 1, num_warps: 4, num_stages: 3, maxnreg: 255}
  project/16/256: *rows
  project/32: {BLOCK: 64, BLOCK_OUT: 16, num_warps: 4, num_stages: 1, maxnreg: 255}
  project/32/256: {BLOCK: 16, BLOCK_OUT: 32, num_warps: 4, num_stages: 1, maxnreg: 255}
  project_gated/16: *rows
  project_gated/32: {BLOCK: 16, BLOCK_OUT: 32, num_warps: 4, num_stages: 1, maxnreg: 255}
  fast_attention/16: {ROWS: 2, GROUP: 8, BLOCK_Q: 128, BLOCK_K: 32, ONES: 8, num_warps: 4, num_stages: 3}
  fast_attention_strided/16: {ROWS: 2, GROUP: 8, BLOCK_Q: 128, BLOCK_K: 16, ONES: 8, num_warps: 4, num_stages: 3}
  fast_attention_unbiased/16: {ROWS: 2, GROUP: 1, BLOCK_Q: 128, BLOCK_K: 32, ONES: 8, num_warps: 4, num_stages: 3}
  attention/16: {ROWS: 2, GROUP: 8, BLOCK_Q: 64, BLOCK_K: 64, num_warps: 4, num_stages: 3}
  attention/32: {ROWS: 1, GROUP: 16, BLOCK_Q: 64, BLOCK_K: 32, num_warps: 4, num_stages: 2}
  attention_unbiased/16: {ROWS: 1, GROUP: 1, BLOCK_Q: 128, BLOCK_K: 64, num_warps: 4, num_stages: 3}
  attention_unbiased/32: {ROWS: 1, GROUP: 1, BLOCK_Q: 64, BLOCK_K: 32, num_warps: 4, num_stages: 2}
  attention_masked/16: {ROWS: 1, GROUP: 1, BLOCK_Q: 128, BLOCK_K: 32, num_warps: 4, num_stages: 3}
  attention_masked/32: {ROWS: 1, GROUP: 1, BLOCK_Q: 64, BLOCK_K: 32, num_warps: 4, num_stages: 2}
  transition/16: &hidden
    {BLOCK: 128, BLOCK_HIDDEN: 32, BLOCK_OUT: 32, IN_REGISTERS: 1, num_warps: 4, num_stages: 3, maxnreg: 255}
  transition/16/64: {<<: *hidden, num_stages: 2}
  transition/16/256: &wide_hidden {<<: *hidden, BLOCK: 64, BLOCK_OUT: 64}
  transition/32: {BLOCK: 32, BLOCK_HIDDEN: 32, num_warps: 8, num_stages: 1, maxnreg: 255}
  transition/32/256: {BLOCK: 16, BLOCK_HIDDEN: 64, num_warps: 8, num_stages: 1, maxnreg: 255}
  attention_output/16: {<<: *hidden, BLOCK_HIDDEN: 16}
  attention_output/16/256: *wide_hidden
  attention_output/32: {BLOCK: 32, BLOCK_HIDDEN: 32, num_warps: 8, num_stages: 1, maxnreg: 255}
  attention_output/32/256: {BLOCK: 16, BLOCK_HIDDEN: 64, num_warps: 8, num_stages: 1, maxnreg: 255}
  triangle_output/16: {<<: *rows, BLOCK_OUT: 16}
  triangle_output/32: {BLOCK: 16, BLOCK_OUT: 32, num_warps: 4, num_stages: 1, maxnreg: 255}
  outer_output/16: {BLOCK: 128, BLOCK_IN: 32, num_warps: 4, num_stages: 4}
  outer_output/32: {BLOCK: 32, BLOCK_IN: 32, num_warps: 4, num_stages: 2}
  point_attention/32: {BLOCK_Q: 32, BLOCK_K: 32, num_warps: 4, num_stages: 1}
  pair_attention/32: {BLOCK_K: 32, num_warps: 4, num_stages: 2}
# Changes to an entry that a long job times against it on its own card.
candidates:
  fast_attention/16:
    - {BLOCK_Q: 64, BLOCK_K: 64}
    - {BLOCK_Q: 64, maxnreg: 168}
    - {ROWS: 1, GROUP: 16, maxnreg: 168}
  fast_attention_strided/16: [{BLOCK_Q: 64, BLOCK_K: 64}]
  attention/16: [{BLOCK_K: 32, maxnreg: 168}]
  # Smaller tiles keep more programs resident, for which the estimate gives no credit.
  outer_output/16: [{BLOCK: 64, BLOCK_IN: 64, num_stages: 3}]
  project/16: &smaller [{BLOCK: 64, BLOCK_OUT: 32, IN_REGISTERS: 0, maxnreg: 168}]
  project_gated/16: *smaller
  triangle_output/16: *smaller
  transition/16: [{BLOCK: 64, BLOCK_OUT: 64}]
  attention_output/16: [{BLOCK: 64, BLOCK_HIDDEN: 32, BLOCK_OUT: 128, IN_REGISTERS: 0, num_stages: 2}]
