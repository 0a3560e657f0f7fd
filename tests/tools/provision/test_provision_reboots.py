"""What happens around tfsetup, in a Debian root with stand-ins for tfsetup, `reboot` and `systemctl`."""

import contextlib
import json
import os
import re
from datetime import datetime, timezone
from importlib.metadata import version

import pytest
from support.debian import debian_with_python
from support.index import Index
from support.provisioning import LOG, UNIT, boot, give_stand_in_init, scripted_tfsetup, status_of
from support.running import AWKWARD_NAME, tfsetup
from support.wheels import make_wheel

pytestmark = pytest.mark.slow


@pytest.fixture
def debian(tmp_path_factory, tmp_path):
    debian = debian_with_python(tmp_path_factory).copy(tmp_path / "vm")
    give_stand_in_init(debian)
    return debian


def paste(debian, *options, driver_exits, expect, variables=()):
    debian.write("/driver-exits", driver_exits)
    script = tfsetup("provision", "--source", scripted_tfsetup(debian.folder), *options).stdout
    return debian.run("env", *variables, "sh", stdin=script, expect=expect)


def test_it_goes_on_by_itself_through_two_reboots(debian):
    proxy = "no_proxy=it's $(touch /pwned)"
    paste(debian, "--user", "ml", "--venv", f"/srv/{AWKWARD_NAME}", driver_exits="6 6", expect=6, variables=[proxy])
    status = status_of(debian)
    assert (status["state"], status["reboot"]) == ("rebooting", {"message": "exit 6"}) and "error" not in status
    boot(debian, expect=6)
    kept = debian.sh('. /var/lib/tfsetup/environment; printf "no_proxy=%s" "$no_proxy"').stdout
    assert kept == proxy
    boot(debian)

    assert len(debian.calls("reboot")) == 2
    assert (status_of(debian)["state"], status_of(debian)["install"]["venv"]) == ("ready", f"/srv/{AWKWARD_NAME}")
    assert debian.run("stat", "-c", "%U", f"/srv/{AWKWARD_NAME}/arguments").stdout == "ml\n"
    assert not (debian / UNIT).exists() and boot(debian) is None
    assert (debian / LOG).read_text().count("== rebooting") == 2
    assert (debian / LOG).read_text().count("working\nexit 6\n") == 2 and "error:" not in (debian / LOG).read_text()
    assert debian.run("find", "/", "-xdev", "-name", "pwned").stdout == ""


def test_a_variable_in_a_url_comes_from_the_host_and_outlasts_a_reboot(debian):
    debian.run("mkdir", "-p", "/run/secrets")
    debian.write("/run/secrets/TOKEN", "plantedword\n")
    line = "private @ https://example.org/${TOKEN}/private-1-py3-none-any.whl"
    paste(debian, "--with", line, driver_exits="6", expect=6)
    debian.run("rm", "/run/secrets/TOKEN")
    assert debian.sh('. /var/lib/tfsetup/environment; printf %s "$TOKEN"').stdout == "plantedword"
    boot(debian)
    assert status_of(debian)["state"] == "ready"
    assert (debian / "/opt/tfsetup/files/requirements.txt").read_text() == f"{line}\n"
    debian.run("grep", "-r", "plantedword", "/opt/tfsetup", "/var/lib/tfsetup", LOG, expect=1)


def test_it_gives_up_after_two_reboots_and_a_start_up_script_cannot_loop(debian):
    debian.run("ln", "-sf", "bash", "/bin/sh")  # as on RHEL
    paste(debian, driver_exits="6 6 6", expect=6)
    boot(debian, expect=6)
    boot(debian, expect=4)
    assert status_of(debian)["error"]["code"] == "too-many-reboots" and not (debian / UNIT).exists()
    paste(debian, driver_exits="6", expect=4)
    assert len(debian.calls("reboot")) == 2

    error = status_of(debian)["error"]
    assert "exit 6" in error["message"]
    debian.write("/driver-exits", "6")
    debian.sh(error["fix"].partition("sudo ")[2], expect=6)
    assert len(debian.calls("reboot")) == 3
    paste(debian, driver_exits="0", expect=0)


@pytest.mark.long
def test_without_a_demand_for_the_gpu_a_driver_that_fails_leads_to_the_cpu(debian):
    for code in ("driver-did-not-start", "driver-step-failed"):
        paste(debian, "--gpu", driver_exits=f"4:{code}", expect=4)
        assert status_of(debian)["error"]["code"] == code
        said = paste(debian, driver_exits=f"4:{code}", expect=0).stderr
        assert (status_of(debian)["state"], status_of(debian)["driver"]["code"]) == ("ready", code)
        assert "warning: going on without the GPU: exit 4\n  a fix\n" in said and "error" not in status_of(debian)
    said = paste(debian, driver_exits="3:no-gpu", expect=0).stderr
    assert "needs no driver" in said and not re.search("error:|warning:|a fix", said)


def test_a_slow_step_can_be_watched(debian):
    """The stand-in goes on only once its first words are in the log."""
    debian.sh("mv /usr/bin/python3.11 /python")
    wait = f"timeout 600 sh -c 'until grep -q Unpacking {LOG}; do sleep 0.1; done' || exit"
    note = "cp /var/lib/tfsetup/status.json /seen; mv /python /usr/bin/python3.11"
    debian.stand_in("apt-get", f'[ "$1" = install ] || exit 0\necho Unpacking; {wait}; {note}')
    start = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
    paste(debian, "--cpu", driver_exits="", expect=0)
    seen = json.loads((debian / "/seen").read_text())
    assert (seen["state"], seen["stage"]) == ("running", "bootstrap")
    assert start <= seen["since"] <= status_of(debian)["since"]


def test_the_lock_is_enforced_and_credentials_stay_out_of_the_process_list(debian, tmp_path):
    source = scripted_tfsetup(tmp_path, requires=["helper"])
    # pip installs uv. This one notes its call and fails, so that pip has to do the rest too.
    uv = "import os, sys\ndef main(): os.system('cat /proc/*/cmdline >> /processes'); return 'install' in sys.argv"
    helper = make_wheel("helper", "1.0")
    index = Index([make_wheel("uv", version("uv"), {"uv.py": uv}, scripts={"uv": "uv:main"}), helper])
    index.login = "me:secret"
    url = index.url.replace("://", "://me:secret@")
    options = ["--cpu", "--user", "ml", "--index-url", url, "--with", f"own @ {url}/own-1-py3-none-any.whl"]
    script = tfsetup("provision", "--source", source, *options, env={"PIP_CONFIG_FILE": os.devnull}).stdout
    debian.stand_in("sleep")
    with contextlib.closing(index):
        index.wheels.update([make_wheel("helper", "2.0")])
        index.misbehave("helper", "alter")
        debian.run("sh", stdin=script, expect=4)
        assert "locked versions" in status_of(debian)["error"]["message"]
        index.behave()
        debian.run("sh", stdin=script)

    assert debian.sh("/opt/tfsetup/env/bin/python -c 'import helper; helper.main()'").stdout == "1.0\n"
    assert f"--index-url={url}" in json.loads((debian / "/opt/venv/arguments").read_text())
    processes = (debian / "/processes").read_text() + (debian / "/opt/venv/processes").read_text()
    assert "runuser" in processes and "--require-hashes" in processes
    assert "secret" not in processes + (debian / LOG).read_text()


def test_failures_reach_the_status_and_nothing_reboots_that_cannot_resume(debian):
    paste(debian, "--gpu", driver_exits="3", expect=3)
    assert (status_of(debian)["state"], status_of(debian)["stage"]) == ("failed", "driver")
    assert status_of(debian)["error"]["message"] == "exit 3"

    result = paste(debian, "--venv", "~/venv", driver_exits="3", expect=0)
    assert json.loads(result.stdout)["driver"]["message"] == "exit 3"
    assert status_of(debian)["install"]["venv"] == "/root/venv"

    debian.stand_in("systemctl", "exit 1")
    paste(debian, driver_exits="6", expect=6)
    assert status_of(debian)["state"] == "reboot-needed" and debian.calls("reboot") == []


@pytest.mark.long
def test_an_assumed_gpu_is_verified_where_it_is_present(debian):
    paste(debian, "--assume-gpu", "T4", driver_exits="3", expect=0)
    assert status_of(debian)["install"]["verification"] == "gpu-unverified"
    paste(debian, "--assume-gpu", "T4", driver_exits="0", expect=0)
    assert status_of(debian)["install"]["verification"] == "verified"


def test_tfsetup_comes_from_a_git_url_once_apts_lock_is_free(debian):
    debian.apt_install("git")
    wheel = scripted_tfsetup(debian / "/tmp")
    debian.write(
        "/src/pyproject.toml", '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    backend = (
        f"import shutil\ndef build_wheel(to, *_, **__): shutil.copy('/tmp/{wheel.name}', to); return '{wheel.name}'"
    )
    debian.write("/src/backend.py", backend)
    debian.sh("cd /src; git init -q; git add .; git -c user.name=a -c user.email=a@example.org commit -qm a")
    debian.sh("mv /usr/bin/git /git")
    locked_once = 'test -e /waited || { touch /waited; echo "E: Could not get lock"; exit 100; }'
    debian.stand_in("apt-get", f'{locked_once}\ncase "$*" in install*git) mv /git /usr/bin/git ;; esac')
    debian.stand_in("sleep")
    debian.run("sh", stdin=tfsetup("provision", "--cpu", "--source", "file:///src").stdout)
    assert len(debian.calls("apt-get update")) == 2 and status_of(debian)["state"] == "ready"


def test_git_and_a_compiler_are_added_once_an_install_has_lacked_them(debian):
    debian.write("/lacks-a-git", "git-failed")
    debian.write("/lacks-gcc", "build-failed")
    debian.stand_in("apt-get", 'case "$*" in *git) rm /lacks-a-git ;; esac')
    paste(debian, "--cpu", driver_exits="", expect=4)
    assert status_of(debian)["error"]["message"] == "lacks-gcc"
    installs = [call.partition("ca-certificates ")[2] for call in debian.calls("apt-get install")]
    assert installs == ["git", "gcc g++ make python3-dev"]
    debian.stand_in("apt-get", 'case "$*" in *gcc*) rm /lacks-gcc ;; esac')
    paste(debian, "--cpu", driver_exits="", expect=0)


def test_dnf_supplies_a_python_where_the_systems_is_too_old(debian):
    debian.sh("rm /usr/bin/apt-get /usr/bin/python3; mv /usr/bin/python3.11 /python; ln -s false /usr/bin/python3")
    debian.stand_in("dnf", '[ "$3" = python3.11 ] && mv /python /usr/bin/python3.11')
    debian.stand_in("sleep")
    paste(debian, "--cpu", driver_exits="", expect=0)
    assert debian.calls("dnf")[-1] == "dnf install -y python3.11"


def test_cloud_init_and_systemd_accept_the_files(debian):
    debian.apt_install("cloud-init", "systemd")
    paste(debian, driver_exits="6", expect=6)
    verdict = debian.run("systemd-analyze", "verify", UNIT)
    assert verdict.stdout + verdict.stderr == ""

    source = f"file:///{scripted_tfsetup(debian / '/').name}"
    for venv in ("/srv/plain", f"/srv/{AWKWARD_NAME}"):
        tfsetup("provision", "--format", "cloud-init", "--source", source, "--venv", venv, "-o", debian / "/user-data")
        assert "Valid" in debian.run("cloud-init", "schema", "--config-file", "/user-data").stdout
        # Its own code writes the file and the command. cloud-init itself would look for a metadata service.
        apply = (
            "import subprocess, yaml; from cloudinit import util; from cloudinit.config import cc_write_files\n"
            "data = yaml.safe_load(open('/user-data'))\n"
            "cc_write_files.write_files('test', data['write_files'], 'root:root')\n"
            "subprocess.run(util.shellify(data['runcmd']), shell=True, check=True)"
        )
        debian.run("python3", "-c", apply)
        assert status_of(debian)["install"]["venv"] == venv
