# Where DeepMind's parameter files sit inside its uncompressed tar archives.
# DeepMind publishes no checksums. Sizes and hashes come from other projects' public records, and offsets follow
# from the sizes. An offset is only a hint: the download checks the tar header there, and searches if it is wrong.
base_url: https://storage.googleapis.com/alphafold

archives:
  alphafold_params_2022-12-06.tar:
    model_1_ptm:
      offset: 1861280256
      size: 373103340
      sha256: 5e564f79af5bcd54ccef6e2a6bb0ff01015d01650ebc41d4575e35f0de9ecc84
    model_2_ptm:
      offset: 2234384384
      size: 373103340
      sha256: 23645d9a82c4af2ed54cd48a7b3c1c2575dc6aa9fe931adb4d7203ca5f0dc398
    model_3_ptm: {offset: 2607488512, size: 371746284}
    model_4_ptm: {offset: 2979235328, size: 371746284}
    model_5_ptm: {offset: 3350982144, size: 371746284}
    model_1_multimer_v3:
      offset: 3722728960
      size: 373043148
      sha256: 611da8fc7478928f68de12e8b226260ef1f4ce62bcc29b008572e52f4f212959
    model_2_multimer_v3:
      offset: 4095772672
      size: 373043148
      sha256: 51362b0844382ae0f5720c59b81dd13a43eea40fbf9995dd2573bdab88865378
    model_3_multimer_v3:
      offset: 4468816384
      size: 373043148
      sha256: 46d9bcad288edc7ad5a6362ee8e5f84307a69712e00e6c36b1ef9daf96ebc9ce
    model_4_multimer_v3:
      offset: 4841860096
      size: 373043148
      sha256: 59bdabd2d69c07fe26b37882d544acbd1b9f89f196828f4220da49e0610b572c
    model_5_multimer_v3:
      offset: 5214903808
      size: 373043148
      sha256: 917742be5a105d6b80f13f1f13f20459f27ec3fdcd34ea088b359f4502d6177f

  alphafold_params_2022-03-02.tar:
    model_1_multimer_v2: {}
    model_2_multimer_v2: {}
    model_3_multimer_v2: {}
    model_4_multimer_v2: {}
    model_5_multimer_v2: {}
