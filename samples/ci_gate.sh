#!/usr/bin/env bash
# A CI step: ci_gate.sh MODELS BASELINE.json OUTPUT
#
# Optimizes every model below MODELS, and fails if one cannot be verified or is worse than in the baseline.
# Publish OUTPUT/gate.xml as test results and OUTPUT/gate.md on the pull request, and keep OUTPUT/.graphweld
# between runs so that unchanged models are skipped. To accept a change, commit OUTPUT/summary.json as the
# baseline.
set -euo pipefail
models=$1 baseline=$2 output=$3

status=0
graphweld batch "$models" --output-dir "$output" --jobs "$(nproc)" --threads 1 --timeout 1800 --strict || status=$?
if ((status > 1)); then exit "$status"; fi

if [ ! -f "$baseline" ]; then
  echo "There is no baseline yet: copy $output/summary.json to $baseline." >&2
  exit "$status"
fi
graphweld compare "$baseline" "$output/summary.json" --thresholds "$(dirname "$0")/thresholds.json" \
  --junit "$output/gate.xml" --markdown "$output/gate.md"
exit "$status"
