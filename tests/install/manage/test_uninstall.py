import pytest
from support.tiny import contents


def uninstall(tiny, *arguments, **options):
    return tiny.tfsetup("uninstall", "--venv", tiny.venv, "--json", *arguments, **options).json


def test_an_adopted_venv_is_left_as_it_was_found(tiny):
    tiny.make_plain_venv()
    tiny.by_hand("install", "pip", "friend", "numpy==2.0")
    before = contents(tiny.venv)
    tiny.install("--gpu", "--with", "torch", standin=True)
    uninstall(tiny)
    assert contents(tiny.venv) == before


def test_a_venv_that_holds_nothing_else_goes_too(tiny):
    tiny.install("--gpu", standin=True)
    tiny.install("--tf", "3.0", standin=True)
    result = uninstall(tiny)
    assert result["removes_venv"]
    assert "cache clean" in result["free_cache"]
    assert list(tiny.project.iterdir()) == []


@pytest.mark.parametrize("path", ["notes.txt", ".gitignore", "bin/activate", "cuda/mine.txt", "tfsetup/mine.txt"])
@pytest.mark.sampled
def test_a_file_or_a_line_of_the_users_keeps_the_venv(tiny, path):
    tiny.install("--gpu", standin=True)
    with (tiny.venv / path).open("a") as file:
        file.write("# mine\n")
    uninstall(tiny)
    assert (tiny.venv / path).read_text().endswith("# mine\n")
    assert tiny.packages() == {"pip": "1.0"}
    assert "tfsetup" not in (tiny.venv / "bin/activate").read_text().replace(str(tiny.venv), "")


def test_what_the_users_packages_need_stays(tiny):
    tiny.install()
    tiny.by_hand("install", "friend")
    assert uninstall(tiny)["kept"] == ["numpy", "pip"]
    assert tiny.packages().keys() == {"friend", "numpy", "pip"}


def test_a_dry_run_changes_nothing(tiny):
    tiny.install()
    before = contents(tiny.venv)
    assert "tensorflow-cpu" in uninstall(tiny, "--dry-run")["packages"]
    assert contents(tiny.venv) == before


def test_without_a_manifest_nothing_is_removed(tiny):
    tiny.make_plain_venv()
    assert uninstall(tiny, expect=2)["error"]["code"] == "no-install"
    assert (tiny.venv / "pyvenv.cfg").exists()
