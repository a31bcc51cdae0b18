#!/usr/bin/env bash
usage="usage: dist_train.sh CONFIG GPUS [options of tools/train.py]"
exec bash "$(dirname "$0")/launch.sh" "${2:?$usage}" train.py "$1" "${@:3}"
