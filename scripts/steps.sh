# Sourced by .ci/run and scripts/release-check, which go on after a failure and end with a summary.
# shellcheck shell=bash

python=.venv/bin/python
logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT
export KILN_CACHE=$PWD/build/kernel-cache
export NINJA_STATUS='[%f/%t %es] '

# step NAME COMMAND... notes in the summary how the command went.
step() {
  local name=$1 start=$SECONDS verdict=passed
  printf '\n=== %s\n' "$name"
  "${@:2}" || verdict=FAILED
  printf '%-8s %5d s  %s\n' "$verdict" $((SECONDS - start)) "$name" >>"$logs/summary"
  [[ $verdict == passed ]]
}

# Runs two functions side by side, since each check takes one case at a time.
side_by_side() {
  "$1" >"$logs/$1" 2>&1 &
  "$2"
  wait
  cat "$logs/$1"
}

finish() {
  printf '\n=== Summary\n'
  cat "$logs/summary"
  if grep -q ^FAILED "$logs/summary"; then exit 1; fi
  echo "All steps passed in $SECONDS s."
  exit 0
}

has_shared() {
  [[ -f ../shared/check.py ]]
}

shared() {
  $python ../shared/check.py "$@" --timeout 900
}
