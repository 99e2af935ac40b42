#!/usr/bin/env bash
# `shardmill train`, in the checkout's own environment if it has one.
set -euo pipefail

PATH="$(dirname "$(realpath "$0")")/.venv/bin:$PATH" exec shardmill train "$@"
