#!/bin/sh
# One device server, on the cores and GPUs of this job. See docs/farm/deployment.md.
#
#   sbatch --gpus=1 deploy/slurm/device-server.sbatch [OPTIONS OF kfarm device-server]
#
#SBATCH --job-name=kfarm-device-server
#SBATCH --output=%x-%j.log
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=4
#SBATCH --time=4:00:00
# SIGTERM drains it. The notice has to be longer than --drain-timeout, which is 120 s by default.
#SBATCH --signal=B:TERM@180
set -eu

export KFARM_EXIT_WHEN_IDLE="${KFARM_EXIT_WHEN_IDLE:-600}"

# With exec, the signal for the batch shell reaches the server, and not the kernels that it is waiting for.
exec kfarm device-server --slurm "$@"
