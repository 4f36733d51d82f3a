#!/bin/sh
# What every image has: an init process, the sandbox's library, a user and an empty environment for kernelfarm.
set -eu
sh /setup/apt-install.sh tini libseccomp2
groupadd --gid 10001 kfarm
useradd --uid 10001 --gid kfarm --create-home --shell /usr/sbin/nologin kfarm
python3 -m venv /opt/kernelfarm
