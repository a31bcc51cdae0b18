#!/usr/bin/env bash
usage="usage: dist_test.sh CONFIG CHECKPOINT GPUS [options of tools/test.py]"
exec bash "$(dirname "$0")/launch.sh" "${3:?$usage}" test.py "$1" "$2" "${@:4}"
