#!/bin/sh
# Written by `tfsetup provision`. Run as root, with one of these modes:
#   all     everything, with up to two reboots (the default)
#   resume  the same, started by systemd after a reboot
#   retry   as `all`, and earlier reboots do not count
#   step    exits 6 where `all` would reboot
#   check   only says whether anything would change
set -u
umask 022
mode=${1:-all}
top=/opt/tfsetup
tool=$top/env/bin
state=/var/lib/tfsetup
log=/var/log/tfsetup-provision.log
unit=tfsetup-resume.service
system_path=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
export PATH="$PATH:$system_path" HOME="${HOME:-/root}" DEBIAN_FRONTEND=noninteractive
unset VIRTUAL_ENV PYTHONPATH PYTHONHOME

@@settings@@
user=${TFSETUP_PROVISION_USER:-$user}
venv=${TFSETUP_PROVISION_VENV:-$venv}
@@unpack@@
now() { date -u +%Y-%m-%dT%H:%M:%SZ; }
stage() { echo "$1" >"$work/stage"; echo "== $1, $(now)"; [ "$was_ready" ] || status running; }
changed() { : >"$work/changed"; }
will_change() { changed; [ "$mode" != check ] || exit 0; was_ready=; status running; }
fail() { echo "error: $3"; printf '"error": {"code": "%s", "message": "%s"}, ' "$2" "$3" >"$work/error"; exit "$1"; }
# Evaluates a Python expression on `r`, the last JSON result.
result() { "$tool/python" -Ic "import json, sys; r = json.load(sys.stdin); print($1)" <"$work/result" 2>/dev/null; }
keep() { result "'\"$1\": ' + json.dumps($2) + ', '" >"$work/$1"; }
reboots() { cat "$state/reboots" 2>/dev/null || echo 0; }

since() { sed -n 's/^{[^{]*"since": "\([^"]*\)".*/\1/p' "$state/status.json" 2>/dev/null | grep . || now; }

describe() { # STATE SINCE [MORE]
  printf '{"format": 1, "state": "%s", "stage": "%s", "since": "%s", %s"log": "%s"}\n' "$1" "$(cat "$work/stage")" "$2" \
    "${3:-}$(cat "$work/driver" "$work/reboot" "$work/install" "$work/error" 2>/dev/null | tr -d '\n')" "$log"
}

status() {
  [ "$mode" != check ] || return 0
  [ "$(describe "$1" "$(since)")" != "$(cat "$state/status.json" 2>/dev/null)" ] || return 0
  describe "$1" "$(now)" >"$state/status.new" && mv "$state/status.new" "$state/status.json"
}

# At first boot the network can be late, and other programs hold apt's locks.
patiently() {
  for try in $(seq 90); do
    rm -f "$work/done"
    { LC_ALL=C "$@" 2>&1 && : >"$work/done"; } | tee "$work/output"
    [ ! -e "$work/done" ] || return 0
    grep -qE 'Could not get lock|Unable to lock|locked by' "$work/output" || [ "$try" -lt 4 ] || break
    sleep 10
  done
  return 1
}

# shellcheck disable=SC2086 # each argument is a list: apt's, then those to try with dnf
add_packages() {
  if command -v apt-get >/dev/null; then
    patiently dpkg --configure -a && patiently apt-get update &&
      patiently apt-get install -y --no-install-recommends ca-certificates $1
  elif command -v dnf >/dev/null; then
    shift
    for list; do patiently dnf install -y $list && return; done
    return 1
  else
    return 1
  fi
}

add_git() { command -v git >/dev/null || add_packages git git-core || fail 4 no-git "git could not be installed"; }

as_user() (
  cd "$home" || exit
  [ "$(id -u -- "$user")" = 0 ] || unset XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME XDG_RUNTIME_DIR \
    UV_CACHE_DIR UV_PYTHON_INSTALL_DIR TMPDIR
  runuser -u "$user" -- env HOME="$home" PATH="$system_path" "$@"
)

prepare_user() {
  if ! id -- "$user" >/dev/null 2>&1; then
    will_change
    useradd --create-home --shell /bin/bash -- "$user" || fail 4 no-user "the user could not be created"
  fi
  home=$(getent passwd -- "$user" | cut -d: -f6)
  if [ ! -d "$home" ]; then
    will_change
    install -d -m 750 -o "$user" -g "$(id -g -- "$user")" -- "$home" || fail 4 no-home "the user has no home folder"
  fi
  case $venv in /*) ;; *) venv=$home/${venv#[~]/} ;; esac
}

find_python() {
  for python in /usr/local/bin/python3 /usr/bin/python3 /usr/bin/python3.1[0-9]; do
    as_user "$python" -Ic 'import ensurepip, sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null && return
  done
  return 1
}

# Secrets reach programs through their environment, which a process list does not show.
use_credentials() {
  [ -z "$index_url" ] || export PIP_INDEX_URL="$index_url"
  [ -z "$git_login" ] ||
    export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="http.$git_host.extraHeader" GIT_CONFIG_VALUE_0="Authorization: $git_login"
  export GIT_TERMINAL_PROMPT=0
}

pip() { patiently "$tool/python" -Im pip install --no-cache-dir --no-input --disable-pip-version-check "$@"; }

# `pip config get` would not look at /etc/pip.conf.
pips_index() { "$tool/python" -Im pip config list | sed -nE "s/^(global|install)[.]index-url='(.*)'$/\2/p" | tail -n 1; }

# uv is quicker, but does not read pip's settings. Where it needs more of them than the index, pip does the work.
add_tools() {
  "$tool/uv" pip install --python "$tool/python" --no-cache --compile-bytecode "$@" || pip "$@"
}

add_locked_tools() (
  use_credentials
  locked_tools >"$work/tools.txt"
  grep '^uv[=<>]' "$work/tools.txt" >"$work/uv.txt"
  set -- --only-binary :all:
  ! grep -q -e --hash= "$work/uv.txt" || set -- "$@" --require-hashes
  pip "$@" -r "$work/uv.txt" || exit
  index=${PIP_INDEX_URL:-$(pips_index)}
  [ -z "$index" ] || export UV_DEFAULT_INDEX="$index"
  export UV_SYSTEM_CERTS=1
  add_tools "$@" -r "$work/tools.txt"
)

add_tfsetup() (
  use_credentials
  printf '%s\n' "$source" >"$work/source.txt"
  UV_SYSTEM_CERTS=1 add_tools --no-deps --no-index --no-build-isolation -r "$work/source.txt"
)

bootstrap() {
  [ "$(cat "$top/env/stamp" 2>/dev/null)" = "$stamp" ] && as_user "$tool/python" -Ic 'import tfsetup' && return
  will_change
  find_python || { add_packages python3-venv python3.12 python3.11 && find_python; } ||
    fail 4 no-python "Python 3.10 or later, with its venv module, could not be installed"
  case $source in git+*) add_git ;; esac
  rm -rf "$top/env"
  unpack
  "$python" -Im venv "$top/env"
  add_locked_tools || fail 4 no-tfsetup "the packages that tfsetup needs could not be installed in their locked versions"
  add_tfsetup || fail 4 no-tfsetup "tfsetup could not be installed from its source"
  "$tool/uv" pip check --no-cache --python "$tool/python" ||
    fail 4 no-tfsetup "--source needs other packages than this file locks. Write the file with that version of tfsetup"
  [ -e /usr/local/bin/tfsetup ] || ln -sf "$tool/tfsetup" /usr/local/bin/tfsetup
  echo "$stamp" >"$top/env/stamp"
}

# Its arguments can hold credentials, so they go through a pipe and stay out of the process list.
# shellcheck disable=SC2317 # `attempt` calls it
tfsetup_as_user() {
  printf '%s\n' "$@" | as_user "$tool/python" -Ic 'import os, runpy, sys
sys.argv[2:] = map(os.fsdecode, sys.stdin.buffer.read().splitlines())
runpy.run_path(sys.argv.pop(1), run_name="__main__")' "$tool/tfsetup"
}

# Runs a tfsetup command, and leaves its exit status in $code. Whether its error is one is for the caller to say.
attempt() {
  { "$@" 2>&1 >"$work/result" && echo 0 >"$work/exit" || echo $? >"$work/exit"; } | sed -u '/^error: /,$d'
  code=$(cat "$work/exit")
  [ "$code" = 6 ] || [ "$(result 'r.get("changed")')" = True ] || return 0
  changed
}

tell() { result "'$1' + (r['error']['message'] + '\\n' + r['error']['fix']).strip().replace('\\n', '\\n  ')"; }
give_up() { tell 'error: ' || true; keep error 'r["error"]' || true; exit "$code"; }

ask_for_reboot() {
  if [ "$(reboots)" -ge 2 ] && [ "$mode" != step ] && [ "$mode" != check ]; then
    result 'json.dumps({"error": {"code": "too-many-reboots",
      "message": "the driver still does not work after two reboots, and " + r["error"]["message"],
      "fix": "Remove that cause. Then try again:  sudo sh /opt/tfsetup/provision.sh retry"}})' >"$work/new"
    mv "$work/new" "$work/result"
    code=4
    give_up
  fi
  keep reboot '{"message": r["error"]["message"]}'
  result 'r["error"]["message"]'
  exit 6
}

driver() {
  if [ "$mode" = check ]; then
    attempt "$tool/tfsetup" driver --json
    [ "$code" != 0 ] || [ "$(result 'r["action"]')" = none ] || will_change
  else
    attempt "$tool/tfsetup" driver --install --yes --json
  fi
  case $code,$driver,$(result 'r["error"]["code"]' || true) in
  0,*) driver=working ;;
  6,*) ask_for_reboot ;;
  3,optional,no-gpu)
    echo "This host has no NVIDIA GPU, and needs no driver."
    keep driver '{**r["error"], "fix": "", "commands": []}' ;;
  3,optional,* | 4,optional,driver-did-not-start | 4,optional,driver-step-failed)
    tell 'warning: going on without the GPU: '
    keep driver 'r["error"]' ;;
  *) give_up ;;
  esac
}

# Cloud images have neither git nor a compiler. Succeeds if it added something that the failed install may have lacked.
add_build_tools() {
  cause=$(result 'r["error"]["code"]')
  [ "$mode" != check ] && mkdir "$work/after-$cause" 2>/dev/null || return
  case $cause in
  git-failed) ! command -v git >/dev/null && will_change && add_git ;;
  build-failed)
    will_change
    echo "A package could not be built from source. Installing a compiler, to try again."
    add_packages "gcc g++ make python3-dev" "gcc gcc-c++ make $(result '"python3.%d-devel" % sys.version_info[1]')" ;;
  *) return 1 ;;
  esac
}

tensorflow() {
  if [ ! -e "$venv" ]; then
    will_change
    as_user mkdir -p -- "$venv" 2>/dev/null || install -d -o "$user" -g "$(id -g -- "$user")" -- "$venv"
  fi
  [ "$mode" != check ] || set -- "$@" --dry-run
  [ "$mode" = check ] || for file in "$top"/files/*.txt "$top"/files/*.toml; do
    [ ! -e "$file" ] || [ "$(stat -c %u "$file")" = "$(id -u -- "$user")" ] || chown -- "$user" "$file"
  done
  while attempt tfsetup_as_user install --json --venv "$venv" "$@"; [ "$code" != 0 ]; do
    add_build_tools || give_up
  done
  keep install '{"venv": r["venv"], "tensorflow": r["plan"]["tensorflow"], "backend": r["plan"]["backend"],
    "verification": r["state"], "attempts": r.get("attempts", [])}'
}

# With --assume-gpu, `install` checks only the CPU, even where the GPU is present.
verify_gpu() {
  will_change
  attempt tfsetup_as_user verify --json --venv "$venv"
  [ "$code" = 0 ] || give_up
}

# A proxy, an index or a CA that was set for this run is needed after the reboot too.
arrange_resume() {
  (umask 077 && "$tool/python" -Ic 'import os, re, shlex, sys
for name, value in os.environ.items():
    if name in sys.argv[1].split() or re.fullmatch(r"(?ai)\w+_proxy|(PIP|UV|SSL_CERT|TFSETUP_PROVISION)_\w+|\w+_CA_BUNDLE", name):
        print(f"export {name}={shlex.quote(value)}")' "$variables" >"$state/environment") || return
  cat >"/etc/systemd/system/$unit" <<'UNIT' && systemctl daemon-reload && systemctl enable "$unit"
[Unit]
Description=Finish setting up TensorFlow after a reboot
Wants=network-online.target
After=network-online.target nvidia-fabricmanager.service

[Service]
ExecStart=/bin/sh /opt/tfsetup/provision.sh resume
# The status file reports a failure. This unit is removed then, and would linger as a failed one.
SuccessExitStatus=1 2 3 4 5 6 126 127 130

[Install]
WantedBy=multi-user.target
UNIT
}

remove_resume() {
  [ -e "/etc/systemd/system/$unit" ] || return 0
  systemctl disable "$unit"
  rm -f "/etc/systemd/system/$unit" "$state/environment"
  # A reload would make the running unit forget its SuccessExitStatus. systemd drops it when it ends.
  [ "$mode" = resume ] || systemctl daemon-reload
}

# cloud-init runs its commands once only, so a reboot must not cut them short. It may be what runs this script.
after_cloud_init() { systemd-run --quiet --collect --property=After=cloud-final.service "$@" 2>/dev/null; }

provision() {
  set -e
  stage user; prepare_user
  stage bootstrap; bootstrap
  [ "$driver" = no ] || { stage driver; driver; }
  stage install; tensorflow "$@"
  if [ "$driver,$(result 'r["state"]')" = working,gpu-unverified ]; then
    stage verify; verify_gpu; tensorflow "$@"
  fi
}

[ "$(id -u)" = 0 ] || { echo "error: run this as root" >&2; exit 2; }
work=$(mktemp -d) || exit 4
trap 'rm -rf "$work"' EXIT
trap : INT
echo start >"$work/stage"
was_ready=
case $mode in
check) log=/dev/null ;;
*)
  mkdir -p "$state" && exec 9<"$state" && flock 9 || exit 4
  [ "$(systemctl is-system-running 2>/dev/null)" != stopping ] || exit 6
  [ -e "$log" ] || install -m 640 /dev/null "$log"
  # shellcheck source=/dev/null
  [ "$mode" != resume ] || . "$state/environment"
  [ "$mode" != retry ] || rm -f "$state/reboots" "$state/driver-reboot"
  this_run="$(cksum <"$0") $user $venv"
  [ "$(cat "$state/ready" 2>/dev/null)" != "$this_run" ] || was_ready=yes
  ;;
esac

{ date; (provision "$@"); echo $? >"$work/code"; } </dev/null 2>&1 9<&- | tee -a "$log" >&2 9<&-
code=$(cat "$work/code" 2>/dev/null || echo 130)
case $mode,$code in
*,0) outcome=ready ;;
step,6 | check,6) outcome="reboot-needed" ;;
*,6) if arrange_resume >>"$log" 2>&1; then outcome=rebooting; else outcome="reboot-needed"; fi ;;
*) outcome=failed ;;
esac

if [ "$log" != /dev/null ]; then
  if [ "$outcome" = ready ]; then
    [ "$was_ready" ] || echo "$this_run" >"$state/ready"
    rm -f "$state/reboots"
  else
    rm -f "$state/ready"
  fi
  status "$outcome"
  echo "== $outcome, $(now)" | tee -a "$log" >&2
  [ "$outcome" = rebooting ] || remove_resume >>"$log" 2>&1
fi
describe "$outcome" "$(since)" "\"changed\": $([ -e "$work/changed" ] && echo true || echo false), "
if [ "$outcome" = rebooting ]; then
  count=$(($(reboots) + 1))
  echo "$count" >"$state/reboots" || exit 4
  exec 9<&-
  after_cloud_init --no-block systemctl reboot || reboot
fi
[ "$mode,$code" != step,6 ] || after_cloud_init --wait true
exit "$code"
