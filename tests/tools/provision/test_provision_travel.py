"""What a provisioning file carries is unpacked here, and its `install` is run away from the original files."""

import pytest
from support.provisioning import settings_of
from support.travel import source_tree, tar_gz
from support.wheels import make_wheel


@pytest.fixture
def provision(tiny):
    def write(*options, **run_options):
        source = "--source=https://example.org/tfsetup-1-py3-none-any.whl"
        return tiny.tfsetup("provision", source, "--recipes", tiny.recipes, "--json", *options, **run_options).json

    return write


def install_as_a_host(tiny, written):
    _, *arguments = settings_of(written["content"], tiny.root / "host")
    for file in tiny.project.iterdir():
        file.unlink()
    return tiny.tfsetup("install", "--venv", tiny.venv, "--json", "--no-verify", *arguments, cwd=tiny.root).json


def test_a_project_travels_with_its_source_packages_and_a_settled_release_suits_them(tiny, provision):
    (tiny.root / "old-1.0.tar.gz").write_bytes(tar_gz(source_tree(tiny.root / "old-1.0", "old")))
    tiny.index.wheels["old-1.0.tar.gz"] = (tiny.root / "old-1.0.tar.gz").read_bytes()
    needs = f'dependencies = ["laggard", "old @ {tiny.index.origin}/files/old-1.0.tar.gz"]\nrequires-python = "<3.15"'
    table = '[tool.tfsetup]\ntf = ">=3"\nthreads = 3\nmemory-growth = false\n'
    (tiny.project / "pyproject.toml").write_text(f"[project]\n{needs}\n{table}")
    written = provision("--threads", "5")
    assert written["tensorflow"] == "3.0.1" and 'requires-python = "<3.15"' in written["content"]

    assert install_as_a_host(tiny, written)["plan"]["env"]["TF_NUM_INTRAOP_THREADS"] == "5"
    assert tiny.python("import old, laggard, tensorflow; print(tensorflow.__version__)") == "3.0.1"
    assert tiny.manifest["request"]["settings"]["memory_growth"] is False


def test_a_projects_lock_travels_and_takes_no_other_packages(tiny, provision):
    (tiny.project / "pyproject.toml").write_text(f'[tool.tfsetup]\nwith = ["friend"]\nrecipes = ["{tiny.recipes}"]\n')
    tiny.tfsetup("lock")
    tiny.index.wheels.update([make_wheel("friend", "2.0")])
    assert "--no-project" in provision("--with", "pandas", expect=2)["error"]["fix"]
    written = provision()
    assert provision("--lock", "tfsetup.lock", "--no-project") == written
    install_as_a_host(tiny, written)
    assert tiny.packages()["friend"] == "1.0"


def test_a_folder_of_wheels_on_this_machine_is_refused(tiny, provision):
    (tiny.project / "requirements.txt").write_text("--find-links .\nfriend\n")
    assert provision("-r", "requirements.txt", expect=2)["error"]["code"] == "local-requirement"


def test_a_python_that_uv_cannot_download_must_be_on_the_hosts_or_in_the_image(tiny, provision):
    path = tiny.recipes / "3.0.1.toml"
    later = "".join(f'    "3.{minor}",\n' for minor in range(9, 16))
    path.write_text(path.read_text().replace(later, '"3.7"'))
    error = provision("--tf", "3.0", expect=3)["error"]
    assert error["code"] == "no-python" and "--python 3.7" in error["fix"]
    assert "--python=3.7" in settings_of(provision("--tf", "3.0", "--python", "3.7")["content"])
    assert "\nFROM python:3.7-slim\n" in provision("--tf", "3.0", "--cpu", "--format", "dockerfile")["content"]
