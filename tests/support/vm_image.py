"""The disk of a Debian 12 cloud VM. It is built natively, since the same work takes many times longer in a guest."""

import hashlib
import os
import shutil
from pathlib import Path

from support.debian import hosts_mirror
from support.running import ROOT, missing, require, run

# QEMU connects these two addresses to the tests' servers. The guest can reach nothing else.
INDEX_HOST, FILES_HOST = "10.0.2.100", "10.0.2.101"
_BUILD = ROOT / "tests/vm/build-root.sh"
_SECONDS_TO_BUILD = 3 * 3600

_FILES = {
    # NoCloud alone, so that no metadata address is ever asked.
    "etc/cloud/cloud.cfg.d/99_test.cfg": (
        "datasource_list: [NoCloud]\napt: {preserve_sources_list: true}\nntp: {enabled: false}\n"
        "ssh_genkeytypes: [ed25519]\nlocale: C.UTF-8\ngrowpart: {mode: 'off'}\nresize_rootfs: false\n"
    ),
    "etc/apt/sources.list": f"deb [trusted=yes] http://{FILES_HOST}/debs ./\n",
    "etc/pip.conf": f"[global]\nindex-url = http://{INDEX_HOST}/simple\ntrusted-host = {INDEX_HOST}\n",
    "etc/initramfs-tools/update-initramfs.conf": "update_initramfs=no\n",  # QEMU loads the host's copy
    "etc/fstab": "/dev/vda / ext4 defaults 0 0\n",
    "etc/hosts": "127.0.0.1 localhost vm\n",
    "etc/resolv.conf": "",
    "etc/machine-id": "",
}
_SERVICES = {
    "fake-gpu": (
        "[Unit]\nBefore=network-online.target ssh.service\n[Service]\nType=oneshot\nExecStart=/bin/sh -e /fake-gpu\n"
    ),
    # A serial port costs the guest far less than asking over SSH.
    "tell-status": "[Service]\nExecStart=/bin/sh -c 'exec tail -F /var/lib/tfsetup/status.json >/dev/ttyS1'\n",
}


def _base_root():
    """Kept between runs. Delete the folder for a newer Debian."""
    if os.geteuid() != 0 or os.uname().machine != "x86_64":
        missing("root on x86_64")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tfsetup-vm")
    root = cache / hashlib.sha256(_BUILD.read_bytes()).hexdigest()[:12]
    if not root.exists():
        require("debootstrap")
        unfinished = cache / "unfinished"
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        run("sh", _BUILD, unfinished, *hosts_mirror(), timeout=_SECONDS_TO_BUILD)
        unfinished.rename(root)
    return root


class Image:
    def __init__(self, folder):
        self.root, self.disk = folder / "root", folder / "disk.raw"
        run("cp", "-a", "--reflink=auto", _base_root(), self.root)
        for name, text in _FILES.items():
            (self.root / name).write_text(text)
        shutil.copy(ROOT / "tests/vm/fake-gpu", self.root)
        units = self.root / "etc/systemd/system"
        for name, text in _SERVICES.items():
            (units / f"{name}.service").write_text(text)
            (units / f"multi-user.target.wants/{name}.service").symlink_to(f"../{name}.service")
        (self.root / "var/log/journal").mkdir(exist_ok=True)

    @property
    def kernel(self):
        return next(self.root.glob("lib/modules/*")).name

    def install_tfsetup(self, script, index_url):
        """Does a provisioning script's bootstrap ahead of time. A guest repeats it only for another --source."""
        enter = 'mount -t proc -o ro proc "$0/proc" && exec chroot "$0" env -i PATH=/usr/bin "$@"'
        command = ["unshare", "--mount", "sh", "-c", enter, self.root, f"PIP_INDEX_URL={index_url}"]
        (self.root / "ahead.sh").write_text(script)
        run(*command, "sh", "/ahead.sh", "step", timeout=_SECONDS_TO_BUILD)
        traces = ["/ahead.sh", "/opt/venv", "/root/.cache", "/var/lib/tfsetup", "/var/log/tfsetup-provision.log"]
        run(*command, "rm", "-rf", *traces)

    def pack(self):
        run(require("mkfs.ext4"), "-q", "-E", "lazy_itable_init=0", "-d", self.root, self.disk, "12G")
