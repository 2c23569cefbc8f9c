name: kiln
channels: [conda-forge, nodefaults]
dependencies:
  # Toolchain
  - python=3.12
  - pip
  - cmake>=4
  - ninja
  - make
  - ccache
  - pkg-config
  - patchelf>=0.19
  - gcc_linux-64=15
  - gxx_linux-64=15
  - sysroot_linux-64=2.28
  - clang-tools=22
  - clang-22
  # C++ libraries
  - libonnx=1.22
  - libprotobuf=7.35
  - onednn=3.13
  - libhwy=1.4
  - flatbuffers=25.12
  - xxhash
  - cli11
  - fmt=12.1
  - nlohmann_json
  - libpng
  - libjpeg-turbo
  - libexif
  - miniz
  - zlib
  # CUDA headers, NVRTC and the disassembler: neither a toolkit nor a GPU is needed
  - cuda-version=13.0
  - cuda-cudart-dev
  - cuda-crt-dev_linux-64
  - cuda-nvrtc-dev
  - cuda-nvtx-dev
  - cuda-cuobjdump
  - cuda-nvdisasm
  # Python module
  - nanobind
  - dlpack
  - wheel
  - numpy
  # Video
  - ffmpeg=9.*=lgpl*
  - vapoursynth=73
  # Tests and linters
  - gtest=1.17
  - gmock=1.17
  - openssh
  - nss_wrapper
  - pytest
  - psutil
  - ruff
  - mypy
  - pip:
      - onnx==1.22.*
      - onnxruntime
      - pillow
      - tokenizers==1.*
      - huggingface_hub
      - tqdm
      - types-tqdm
      - ml_dtypes
      - pytest-xdist
      - scikit-image
      - ray[data,serve]==2.61.*
      - tritonclient[http]
      - nvidia-cuda-nvrtc-cu12==12.6.*  # the oldest that kiln takes
