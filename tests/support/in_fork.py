"""What runs in a fork, in place of `python -m tfsetup`. It does not import pytest, which keeps the fork small."""

import os
import signal
import sys
import tempfile

from support.steps import act_at, lack_exchange


def run_tfsetup(words, env, cwd, streams, *, before="", exchange=True, at=None, code=None, send=None, umask=0o022):
    """Run the code `before` first. At the step `at`, as `act_at` counts it, run `code` and then `send` a signal."""
    from tfsetup.cli.main import main

    os.chdir(cwd)
    os.umask(umask)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None  # so that TMPDIR is read again
    for descriptor, path in enumerate(streams, start=1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
    exec(before, {})
    if not exchange:
        lack_exchange()

    def act():
        exec(code or "", {"os": os})
        if send:
            os.kill(os.getpid(), send)

    if at:
        act_at(*at, act)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.argv = ["tfsetup", *words]
    main()
