# H100 and H200. The A100's tiles compile for them without spills; none has been timed on a GPU.
measured: false
extends: sm_80
tiles: {}
