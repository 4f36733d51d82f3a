#!/bin/sh
# Makes a Python environment with torch, Triton and nvcc: torch-environment.sh FOLDER CONSTRAINTS
# Point a worker's --python at FOLDER, and its CUDA_HOME at FOLDER/cuda.
set -eu
python3 -m venv "$1"
"$1/bin/pip" install --no-cache-dir -c "$2" torch triton numpy ml_dtypes ninja setuptools \
  nvidia-cuda-cccl nvidia-cuda-crt nvidia-cuda-nvcc nvidia-cuda-runtime nvidia-nvvm
# The wheels are laid out as a toolkit is, but lack the name that the linker asks for.
ln -s "$1"/lib/python3.*/site-packages/nvidia/cu13 "$1/cuda"
ln -s libcudart.so.13 "$1/cuda/lib/libcudart.so"
