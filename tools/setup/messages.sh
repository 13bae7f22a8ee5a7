# How the set-up scripts speak. Whoever sources it sets `speaker` and `log`.
# shellcheck shell=bash disable=SC2154

say() { echo "$speaker: $*" >&2; }

fail() {
  say "$*"
  exit 1
}

fail_with_log() {
  tail -n 40 "$log" >&2
  fail "$* The whole log is $log"
}
