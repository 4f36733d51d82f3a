# Every image of a farm, for x86-64. From the checkout's root:
#
#   docker build -f deploy/containers/Dockerfile --target tracker -t REPOSITORY/tracker:VERSION .
#
# The targets are tracker, builder, and device-server-cpu, -nvidia, -torch, -amd and -dri.

# The Python that constraints.txt is made with.
FROM python:3.11-slim-bookworm AS base
RUN --mount=source=deploy/containers,target=/setup sh /setup/prepare.sh
ENV PATH=/opt/kernelfarm/bin:$PATH
# tini passes SIGTERM to the service alone, which then drains.
ENTRYPOINT ["tini", "--", "kfarm"]


FROM base AS tracker
RUN --mount=target=/src pip install --no-cache-dir -c /src/constraints.txt "/src[cluster]"
# A new volume takes its owner from the folder that it is mounted on.
RUN install -d -o kfarm -g kfarm -m 700 /var/lib/kernelfarm /srv/keys/tracker /srv/keys/builder /srv/keys/device
ENV KFARM_DATA=/var/lib/kernelfarm KFARM_LISTEN=0.0.0.0:7420
EXPOSE 7420
USER 10001:10001
CMD ["tracker"]


# hipRTC without the rest of ROCm, at the release that constraints.txt has hip-python for.
FROM mambaorg/micromamba:2 AS hiprtc
USER root
RUN micromamba create -y -p /opt/rocm -c conda-forge hip-runtime-amd=6.3.3 rocm-comgr=6.3.3 rocm-device-libs=6.4.3

# clang needs HIP's headers for whole files. conda-forge has none, and Debian's package brings an older runtime along.
FROM base AS hip-headers
RUN --mount=source=deploy/containers,target=/setup sh /setup/apt-install.sh libamdhip64-dev

FROM base AS builder
RUN --mount=source=deploy/containers,target=/setup sh /setup/apt-install.sh \
    gcc g++ libc6-dev glslang-tools clang-19 clang-tools-19 lld-19
COPY --from=hiprtc /opt/rocm /opt/rocm
COPY --from=hip-headers /usr/include/hip /opt/rocm/include/hip
RUN --mount=target=/src pip install --no-cache-dir -c /src/constraints.txt "/src[cuda,rocm]"
USER 10001:10001
CMD ["builder"]


# The CPU itself, and through PoCL and lavapipe.
FROM base AS device-server-cpu
RUN --mount=source=deploy/containers,target=/setup sh /setup/apt-install.sh \
    libgomp1 libasan8 libubsan1 pocl-opencl-icd libvulkan1 mesa-vulkan-drivers
RUN --mount=target=/src pip install --no-cache-dir -c /src/constraints.txt "/src[opencl,vulkan]"
USER 10001:10001
CMD ["device-server"]


# NVIDIA's container toolkit brings the driver in. Its Vulkan part needs libEGL and libXext to be here.
FROM base AS device-server-nvidia
RUN --mount=source=deploy/containers,target=/setup sh /setup/apt-install.sh libvulkan1 libegl1 libxext6
RUN --mount=target=/src pip install --no-cache-dir -c /src/constraints.txt "/src[cuda,opencl,vulkan]"
RUN mkdir -p /etc/OpenCL/vendors && echo libnvidia-opencl.so.1 > /etc/OpenCL/vendors/nvidia.icd
# NVIDIA_VISIBLE_DEVICES is left unset, so that a container gets no card that it wasn't given.
# Some device plugins mount the driver under /usr/local/nvidia.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics LD_LIBRARY_PATH=/usr/local/nvidia/lib64 KFARM_BACKEND=cuda
USER 10001:10001
CMD ["device-server"]


# The same, with an environment for torch and Triton. Both call a C++ compiler, and load_inline needs nvcc too.
FROM device-server-nvidia AS device-server-torch
USER root
RUN --mount=source=deploy/containers,target=/setup sh /setup/apt-install.sh g++ libc6-dev
RUN --mount=target=/src sh /src/deploy/containers/torch-environment.sh /opt/torch /src/constraints.txt
ENV KFARM_PYTHON=torch=/opt/torch/bin/python CUDA_HOME=/opt/torch/cuda
USER 10001:10001
CMD ["device-server"]


# Mesa's Vulkan drivers and Intel's OpenCL, through /dev/dri.
FROM base AS device-server-dri
RUN --mount=source=deploy/containers,target=/setup sh /setup/apt-install.sh \
    libvulkan1 mesa-vulkan-drivers intel-opencl-icd
# Or lavapipe would stand in for a card that is missing.
RUN rm /usr/share/vulkan/icd.d/lvp_icd*.json
RUN --mount=target=/src pip install --no-cache-dir -c /src/constraints.txt "/src[opencl,vulkan]"
ENV KFARM_BACKEND=vulkan
USER 10001:10001
CMD ["device-server"]


FROM rocm/dev-ubuntu-24.04:6.3.3 AS device-server-amd
RUN --mount=source=deploy/containers,target=/setup sh /setup/apt-install.sh python3-venv && sh /setup/prepare.sh
ENV PATH=/opt/kernelfarm/bin:$PATH LD_LIBRARY_PATH=/opt/rocm/lib KFARM_BACKEND=rocm
RUN --mount=target=/src pip install --no-cache-dir -c /src/constraints.txt "/src[rocm]"
USER 10001:10001
ENTRYPOINT ["tini", "--", "kfarm"]
CMD ["device-server"]
