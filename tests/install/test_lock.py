import re
import shutil

import pytest
from support.index import Index
from support.tiny import PLATFORM, tiny_wheels
from support.wheels import make_wheel


def saved_lock(tiny, *arguments, **options):
    tiny.install(*arguments, **options)
    lock = tiny.root / "saved.txt"
    shutil.copy(tiny.venv / "tfsetup/lock.txt", lock)
    packages = tiny.packages()
    shutil.rmtree(tiny.venv)
    return lock, packages


def test_a_lock_reproduces_the_install_from_another_index(tiny):
    lock, packages = saved_lock(tiny, "--tf", "3.0", "--with", "friend")
    assert "127.0.0.1" not in lock.read_text()
    mirror = Index([*tiny_wheels(), make_wheel("friend", "2.0")])
    tiny.install("--lock", lock, "--index-url", mirror.url)
    mirror.close()
    assert tiny.packages() == packages
    assert len(mirror.downloads()) == len(packages)
    assert tiny.install()["changed"] is False
    assert tiny.install("--lock", lock)["changed"] is False


def test_a_lock_is_a_standard_requirements_file(tiny):
    lock, packages = saved_lock(tiny)
    tiny.make_plain_venv()
    tiny.by_hand("install", "--require-hashes", "-r", lock)
    assert tiny.packages() == packages


def test_the_previous_lock_is_the_way_back(tiny):
    tiny.install("--tf", "3.0")
    before = tiny.packages()
    tiny.install("--upgrade", "--with", "friend")
    tiny.install("--threads", "2")
    tiny.install("--lock", tiny.venv / "tfsetup/lock.previous.txt")
    assert tiny.packages() == before


def test_a_lock_does_not_break_an_add_on_that_is_not_in_it(tiny):
    tiny.install("--tf", "3.0", "--gpu", standin=True)
    tiny.install("--upgrade", standin=True)
    tiny.by_hand("install", "tensorflow-text")
    error = tiny.install("--lock", tiny.venv / "tfsetup/lock.previous.txt", standin=True, expect=3)["error"]
    assert "tensorflow-text 3.1.0" in error["message"]


def test_a_wheel_that_differs_from_the_lock_is_refused(tiny):
    lock, _ = saved_lock(tiny)
    tiny.index.wheels.update([make_wheel("numpy", "2.0", {"numpy/__init__.py": "rebuilt = True"})])
    assert tiny.install("--lock", lock, "--no-cache", expect=4)["error"]["code"] == "hash-mismatch"
    assert not tiny.venv.exists()


def test_a_lock_must_suit_the_gpu(tiny):
    lock, _ = saved_lock(tiny, "--with", "torch", standin=True)
    assert tiny.install("--lock", lock, expect=3)["error"]["code"] == "no-gpu"
    error = tiny.install("--lock", lock, standin=True, env={"STANDIN_CC": "7.0"}, expect=3)["error"]
    assert "nvidia-cudnn-cu12 9.5, not <9.2" in error["message"]


@pytest.mark.parametrize(
    ("pattern", "replacement", "status", "code"),
    [
        (PLATFORM, "windows-x86_64", 3, "lock-does-not-fit"),
        ('"format":3', '"format":4', 2, "newer-format"),
        ("# tfsetup-lock.*", "", 2, "malformed-file"),
        (r" \\\n +--hash=\S+", "", 2, "malformed-file"),
        (r"\Z", "--index-url=http://127.0.0.1:1/simple\n", 2, "malformed-file"),
    ],
)
@pytest.mark.sampled
def test_an_unusable_lock_is_refused(tiny, pattern, replacement, status, code):
    lock, _ = saved_lock(tiny)
    lock.write_text(re.sub(pattern, replacement, lock.read_text()))
    assert tiny.install("--lock", lock, expect=status)["error"]["code"] == code
    assert not tiny.venv.exists()
