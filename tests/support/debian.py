"""A minimal Debian root that stands for a fresh VM.

Each command gets its own mount and process namespaces, so no mount outlives it, and nothing in it can reach the
host's package manager, modules or init.
"""

import os
import shutil
import ssl
import subprocess
import uuid
from dataclasses import dataclass
from pathlib import Path

from support.once import made_once
from support.running import missing, require, run

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_ENTER = f"""#!/bin/sh
set -e
root=${{0%/*}}/root
if [ $$ != 1 ]; then exec unshare --mount --propagation private --pid --fork --kill-child "$0" "$@"; fi
mount -t proc proc "$root/proc"
mount --bind "$root/../boot_id" "$root/proc/sys/kernel/random/boot_id"
mount --bind "$root/../osrelease" "$root/proc/sys/kernel/osrelease"
chroot "$root" env -i PATH={PATH} HOME=/root \\
    ${{http_proxy:+"http_proxy=$http_proxy"}} ${{https_proxy:+"https_proxy=$https_proxy"}} "$@"
"""
# Installs are only simulated. The real apt-get does the rest.
SIMULATING_APT = (
    'case " $* " in *" install "*) exec /usr/bin/apt-get --simulate "$@";; esac; exec /usr/bin/apt-get "$@"'
)


@dataclass(frozen=True)
class DebianRoot:
    folder: Path

    @property
    def enter(self):
        """A program that runs its arguments inside."""
        return self.folder / "enter"

    def __truediv__(self, path):
        return self.folder / "root" / path.lstrip("/")

    def run(self, *command, **options):
        return run(self.enter, *command, **options)

    def sh(self, script, **options):
        return self.run("sh", "-ec", script, **options)

    def write(self, path, text, mode=0o644):
        (self / path).parent.mkdir(parents=True, exist_ok=True)
        (self / path).unlink(missing_ok=True)
        (self / path).write_text(text)
        (self / path).chmod(mode)

    def stand_in(self, program, script=""):
        """Shadow `program` with one that notes its call and then runs `script`."""
        self.write(f"/usr/local/sbin/{program}", f'#!/bin/sh\necho "{program} $*" >> /calls\n{script}\n', 0o755)

    def calls(self, program=""):
        lines = (self / "calls").read_text().splitlines() if (self / "calls").exists() else []
        return [line for line in lines if line.startswith(program)]

    def boot(self, kernel=None):
        (self.folder / "boot_id").write_text(f"{uuid.uuid4()}\n")
        if kernel:
            (self.folder / "osrelease").write_text(f"{kernel}\n")

    def plug_in_gpu(self, pci_id, driver=None):
        device = "/sys/bus/pci/devices/0000:00:1e.0"
        for name, value in {"vendor": "10de", "class": "030200", "device": pci_id}.items():
            self.write(f"{device}/{name}", f"0x{value}\n")
        (self / device / "driver").unlink(missing_ok=True)
        if driver:
            (self / device / "driver").symlink_to(f"../../drivers/{driver}")

    def apt_install(self, *packages):
        self.sh(f"DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends {' '.join(packages)}")

    def copy(self, folder):
        run("cp", "-a", "--reflink=auto", "--no-target-directory", self.folder, folder)
        return DebianRoot(Path(folder))


def hosts_mirror():
    """Nothing, for debootstrap's default, unless the host's apt uses a Debian mirror."""
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian", "Codename: bookworm"]
    listed = subprocess.run(query, capture_output=True, text=True).stdout.split() if shutil.which("apt-get") else []
    return [mirror for mirror in listed if mirror.startswith("http")][:1]


def fresh_debian(tmp_path_factory):
    """Debian 12 with no Python. Shared: tests work in a copy."""
    return DebianRoot(made_once(tmp_path_factory, "debian", _bootstrap))


def debian_with_python(tmp_path_factory):
    def add_python(folder):
        debian = fresh_debian(tmp_path_factory).copy(folder)
        debian.sh("apt-get update")
        debian.apt_install("python3-venv", "ca-certificates")

    return DebianRoot(made_once(tmp_path_factory, "debian-python", add_python))


def _bootstrap(folder):
    if os.geteuid() != 0 or os.uname().machine != "x86_64":
        missing("root on x86_64")
    debian = DebianRoot(folder)
    debootstrap = [require("debootstrap"), "--variant=minbase", "bookworm", debian / "", *hosts_mirror()]
    run(require("unshare"), "--mount", "--propagation", "private", *debootstrap)
    debian.enter.write_text(_ENTER)
    debian.enter.chmod(0o755)
    debian.boot(kernel="6.1.0-1-cloud-amd64")
    # Installing ca-certificates rebuilds the first file from the second.
    authorities = Path(ssl.get_default_verify_paths().cafile or "/etc/ssl/certs/ca-certificates.crt").read_text()
    debian.write("/etc/ssl/certs/ca-certificates.crt", authorities)
    debian.write("/usr/local/share/ca-certificates/host.crt", authorities)
    debian.write("/etc/apt/apt.conf.d/mirror", 'Acquire::Check-Valid-Until "false";\nAcquire::Languages "none";\n')
    debian.write("/etc/dpkg/dpkg.cfg.d/fast", "force-unsafe-io\n")
    debian.write("/usr/sbin/policy-rc.d", "#!/bin/sh\nexit 101\n", 0o755)
    debian.sh("apt-get clean")
