"""Upgrades a venv through tfsetup's own transaction, and is killed at a chosen step.

Usage: upgrader.py VENV

Each line of input is an order in JSON, or null to recover only. The answer is the exit status of the fork that carried
it out. Starting uv would take most of the time, so the packages are copied from a venv that a real install made.
"""

import ctypes  # noqa: F401
import json
import os
import shutil
import signal
import sys
import traceback
from pathlib import Path

import filelock  # noqa: F401  (what tfsetup imports late is imported once, for all forks)
from steps import act_at, lack_exchange

import tfsetup.environment.commit  # noqa: F401
from tfsetup.environment.records import remove_packages
from tfsetup.environment.transaction import Transaction
from tfsetup.environment.venv import Venv
from tfsetup.model.progress import Progress


def fill(stage, source):
    present, wanted = stage.packages(), source.packages()
    names = [name for name in wanted if wanted[name].version != present[name].version]
    remove_packages(stage, (present[name] for name in names))
    files = [os.path.normpath(source.site_packages / path) for name in names for path in wanted[name].files]
    for file in (*files, source.lock_file, source.manifest_file):
        target = stage.root / os.path.relpath(file, source.root)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        shutil.copy2(file, target)


def carry_out(order):
    transaction = Transaction(Venv(Path(sys.argv[1])))
    if order is None:
        with transaction.locked(Progress()):
            transaction.recover()
        return
    if not order["exchange"]:
        lack_exchange()
    act_at(*order["at"], lambda: os.kill(os.getpid(), signal.SIGKILL))
    with transaction.begin(Progress()):
        transaction.clone()
        fill(transaction.stage, Venv(Path(order["source"])))
        transaction.commit()


for line in sys.stdin:
    if not (child := os.fork()):
        try:
            carry_out(json.loads(line))
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
