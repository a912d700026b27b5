measured: false
extends: sm_80
tiles: {}
