#!/bin/sh
# One builder, on the cores of this job. See docs/farm/deployment.md.
#
#   sbatch deploy/slurm/builder.sbatch [OPTIONS OF kfarm builder]
#
#SBATCH --job-name=kfarm-builder
#SBATCH --output=%x-%j.log
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=8
#SBATCH --time=4:00:00
# SIGTERM drains it. The notice has to be longer than --drain-timeout, which is 120 s by default.
#SBATCH --signal=B:TERM@180
set -eu

export KFARM_EXIT_WHEN_IDLE="${KFARM_EXIT_WHEN_IDLE:-600}"

# With exec, the signal for the batch shell reaches the builder, and not the compilers that it is waiting for.
exec kfarm builder --slurm "$@"
