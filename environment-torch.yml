# Exports the models of `make test-models`. It is apart from environment.yml because nothing else needs PyTorch.
name: kiln-torch
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - pip
  - pytorch-cpu
  - torchvision=*=cpu*
  - pip:
      - transformers==5.17.*
      - timm
      - onnx==1.22.*
      - onnxscript
