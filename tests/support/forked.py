"""Runs tfsetup in the tiny world, in a fork, and lets a test act at a chosen step of the work."""

from support.running import run_in_fork


def forked(tiny, *arguments, cwd=None, **options):
    """`options` are those of `run_in_fork`."""
    result = run_in_fork(*arguments, env=tiny.env, cwd=cwd or tiny.root, **options)
    assert "Traceback" not in result.stderr, result.stderr
    return result


def install(tiny, *arguments, **options):
    return forked(tiny, *tiny.install_arguments(*arguments), **options)
