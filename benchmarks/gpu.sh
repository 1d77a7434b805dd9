#!/usr/bin/env bash
# Every test and benchmark that needs a GPU, in about 20 minutes. ODTK_DATA names the folder of real data.
set -eu
data=${ODTK_DATA:-../shared/data}
runs=$(mktemp -d)
trap 'rm -r "$runs"' EXIT

python -m pytest -m gpu
python -m benchmarks.geometry --chart "$runs/iou.png"
python -m benchmarks.accuracy ssdd --minutes 3 --keep "$runs"
python -m benchmarks.accuracy ssdd --minutes 3 --arch large
python -m benchmarks.latency "$runs/ssdd.pth" "$data/ssdd/images"
python -m benchmarks.retinanet
python -m benchmarks.comparison ssdd hit-uav
python -m benchmarks.deploy "$runs/ssdd.pth" --engines
