import pytest
from support.forked import forked, install
from support.running import run
from support.tiny import CUDA_PINS, PYTHON, contents


@pytest.mark.thorough
def test_both_work_on_a_venv_of_the_first_release(tiny, released):
    for arguments in (["--tf", "3.0", "--gpu", "--assume-gpu", "8.6"], ["--tf", "3.1", "--with", "friend"]):
        run(*released, *tiny.install_arguments(*arguments), env=tiny.env, cwd=tiny.project)

    def do(*arguments, **options):
        return forked(tiny, *arguments, "--venv", tiny.venv, "--json", **options).json

    before, status = contents(tiny.venv), do("status")
    expected = {"tensorflow": "3.1.0", "backend": "cuda", "python": PYTHON, "state": "unverified", "previous": "3.0.1"}
    assert expected.items() <= status.items() and status["drift"] == []
    assert "tensorflow 3.1.0 -> 3.0.1" in do("rollback", "--dry-run")["changes"]
    assert contents(tiny.venv) == before

    # The tiny TensorFlow cannot pass the checks, so this shows that they are run.
    assert do("rollback", expect=5)["kept_old_venv"] is True
    assert tiny.release() == "tensorflow 3.1.0"
    do("rollback", "--no-verify")
    assert (tiny.packages(), tiny.stack()) == ({"tensorflow": "3.0.1", "numpy": "1.0", "pip": "1.0"}, CUDA_PINS)
    assert install(tiny).json["changed"] is False
    do("rollback", "--no-verify")
    assert (tiny.release(), tiny.packages()["friend"]) == ("tensorflow 3.1.0", "1.0")


def test_status_names_each_drift_without_importing_tensorflow_and_its_fix_ends_them(tiny):
    install(tiny, "--with", "friend")
    assert (
        forked(tiny, "rollback", "--venv", tiny.venv, "--json", expect=2).json["error"]["code"]
        == "nothing-to-roll-back"
    )
    tiny.by_hand("install", "numpy==1.5", "torch==1.0")
    tiny.by_hand("uninstall", "friend")
    (tiny.site / "tfsetup.pth").unlink()
    (module := tiny.site / "tensorflow/__init__.py").unlink()
    module.write_text(f"open({str(tiny.root / 'imported')!r}, 'w')")
    status = forked(tiny, "status", "--venv", tiny.venv, "--json").json
    assert not (tiny.root / "imported").exists()
    assert status["drift"] == ["The start-up hook is missing.", "friend 1.0 was removed.", "numpy is 1.5, and was 2.0."]
    assert "torch" in status["other_packages"]
    forked(tiny, *status["fix"].split()[1:], "--no-verify")
    assert "Drift     none" in forked(tiny, "status", "--venv", tiny.venv).stdout
    tiny.venv = tiny.venv.rename(tiny.project / "moved")
    assert "was moved" in forked(tiny, "status", "--venv", tiny.venv).stdout


def test_status_of_a_venv_that_pip_filled(tiny):
    assert forked(tiny, "status", "--json", expect=2).json["error"]["code"] == "not-a-venv"
    tiny.make_plain_venv()
    tiny.by_hand("install", "tensorflow")
    status = forked(tiny, "status", "--venv", tiny.venv, "--json").json
    assert (status["tensorflow"], status["state"]) == ("3.1.0", "unmanaged")
