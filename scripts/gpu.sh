#!/usr/bin/env bash
# Checks and measures the CUDA path, in parts of under ten minutes. It needs the dependencies and pytest, but no install.
#   scripts/gpu.sh test | speed ARCH:BATCH... | cifar CIFAR10_FOLDER OUT | train CIFAR10_FOLDER OUT
# DEVICE=cpu runs the same parts without a GPU.
set -euo pipefail
cd "$(dirname "$0")/.."
export PYTHONPATH=src
python=${PYTHON:-python} device=${DEVICE:-cuda}
case "${1:-}" in
  test) $python -m pytest tests/runtime/test_cuda.py tests/runtime/test_torch_runner.py tests/engine/test_training.py ;;
  speed) $python benchmarks/gpu.py "${@:2}" --device "$device" ;;
  cifar) $python -m grcnn train --data "$2" --out "$3" --minutes 0.5 --device "$device" ;;
  train)
    $python -m grcnn train --data "$2" --out "$3" --minutes 5 --device "$device"
    $python benchmarks/agreement.py "$3" --data "$2" --device "$device" ;;
  *) sed -n 2,4p "$0"; exit 2 ;;
esac
