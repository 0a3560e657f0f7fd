"""Which files of a folder are read, its dependency file, its date, and the versions that it states."""

import datetime
import json
import os
import subprocess
import sys
import zipfile

import msgspec
import pytest

from tfsetup.model.facts import LastChange
from tfsetup.scan import tree
from tfsetup.scan.folder import read_folder


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def git(folder, *words, **how):
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    command = ["git", "-C", folder, *identity, *words]
    return subprocess.run(command, check=True, capture_output=True, text=True, **how).stdout.strip()


def commit(folder, files, day="2019-03-04"):
    git(write(folder, files), "init")
    git(folder, "add", "--force", *files)
    git(folder, "commit", "-m", "a", f"--date={day}T12:00:00")
    return folder


def scripts(folder):
    return [script.file for script in read_folder(folder).scripts]


OLD = LastChange(datetime.date(2019, 3, 4), "commit")


def test_an_empty_folder_loads_no_reader(tmp_path):
    code = "import sys, pathlib, tfsetup.scan.folder as f; f.read_folder(pathlib.Path()); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=write(tmp_path, {".venv/a.py": ""}), text=True)
    assert "tfsetup.scan.folder" in loaded and "tfsetup.scan.tree" not in loaded


def test_what_is_not_the_project_is_skipped(tmp_path):
    others = "e/pyvenv.cfg e/a.py c/conda-meta/history c/a.py old/bin/activate_this.py x/site-packages/a.py"
    others += " node_modules/a.py .ipynb_checkpoints/a.ipynb pyvenv.cfg bin/a.py"
    write(tmp_path, dict.fromkeys([*others.split(), "data/load.py", "env/game.py", "main.py"], ""))
    assert scripts(tmp_path) == ["main.py", "data/load.py", "env/game.py"]


def test_ignored_files_count_only_if_git_tracks_them(tmp_path):
    rules = {".gitignore": "lib/\ntry_*.py\n!\n[[a\n" + "*a" * 30 + "b", "sub/.gitignore": "!try_b.py\n/c.py"}
    write(tmp_path, rules | dict.fromkeys(["lib/a.py", "lib/b.py", "try_a.py", "sub/try_b.py", "sub/c.py"], ""))
    assert scripts(tmp_path) == ["sub/try_b.py"]
    assert scripts(commit(tmp_path, {"lib/a.py": ""})) == ["lib/a.py", "sub/try_b.py"]


def test_links_out_and_special_files_are_not_read(tmp_path):
    write(tmp_path, {"out/a.py": "import a", "out/list": "six", "out/text": "TensorFlow 2.3", "in/real.py": ""})
    folder = tmp_path / "in"
    links = {"a.py": "../out/a.py", "requirements.txt": "../out/list", "README.md": "../out/text", "sub": "../out"}
    for name, target in (links | {"loop.py": "loop.py", "same.py": "real.py", "again": "."}).items():
        (folder / name).symlink_to(target)
    for name in ("pipe.py", ".gitignore", "model.h5"):
        os.mkfifo(folder / name)
    facts = read_folder(folder)
    assert (scripts(folder), facts.dependency_file, facts.versions) == (["real.py", "same.py"], None, ())
    assert "links that lead out of the folder" in facts.notes[0]


def test_odd_file_names_become_text(tmp_path):
    facts = read_folder(write(tmp_path, {"a\x1b[2J\n\udcff.ipynb": "{"}))
    assert facts.scripts[0].file == r"a\x1b[2J\n\udcff.ipynb"
    assert facts.notes[0].isprintable() and msgspec.json.encode([facts.scripts, facts.notes])


@pytest.mark.parametrize(
    ("limit", "value", "imports", "note"),
    [
        ("MAX_ENTRIES", 1, ["a", "b"], "more than 1 files"),
        ("MAX_SOURCES", 1, ["a", "b"], "Only 1 of 2"),
        ("MAX_TOTAL_BYTES", 1, ["a", "b"], "for a folder: sub/z.py"),
        ("MAX_TEXT_BYTES", 8, ["a", "c"], "Read only up to the limit"),
    ],
)
def test_past_a_limit_it_goes_on_with_what_was_read(tmp_path, monkeypatch, limit, value, imports, note):
    monkeypatch.setattr(tree, limit, value)
    facts = read_folder(write(tmp_path, {"a.py": "import a\nimport b", "sub/z.py": "import c"}))
    assert [name for script in facts.scripts for name in script.imports] == imports
    assert note in facts.notes[0]


SETUP = "NEEDS = ['six']\nsetup(install_requires=NEEDS)"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        *(
            ({name: "six"}, name)
            for name in (
                *("Requirements.txt", "requirement.txt", "requirments.txt", "requierments.txt", "reqs.txt"),
                *("requirements.in", "requirements/base.txt", "Requirements/base.txt", "src/requirements.txt"),
            )
        ),
        ({"requirements-dev.txt": "a", "docs/requirements.txt": "a", "requirements/test.txt": "a"}, None),
        (
            {"requirements.txt": "six".encode("utf-16"), "setup.py": SETUP, "a/requirements.txt": "a"},
            "requirements.txt",
        ),
        ({"requirements.txt": "# none\n", "pyproject.toml": "[tool.black]", "setup.py": SETUP}, "setup.py"),
        ({"pyproject.toml": "[project]\ndependencies = ['six']", "setup.py": SETUP}, "pyproject.toml"),
        ({"pyproject.toml": "[tool.poetry.dependencies]\npython = '3'", "Pipfile": "[packages]\na = '*'"}, "Pipfile"),
        ({"pyproject.toml": "[", "environment.yaml": "dependencies:\n- six"}, "environment.yaml"),
        ({"setup.py": "setup()", "setup.cfg": "[options]\ninstall_requires =\n  six"}, "setup.cfg"),
        ({"setup.py": "setup(install_requires=read())", "setup.cfg": "[options]\ninstall_requires =\nx = 1"}, None),
        ({"a/requirements.txt": "a", "b/c/requirements.txt": "tensorflow"}, "a/requirements.txt"),
        ({"web/requirements.txt": "flask", "model/requirements.txt": "tensorflow"}, "model/requirements.txt"),
        ({"one/requirements.txt": "tensorflow", "two/requirements.txt": "tensorflow"}, None),
    ],
)
def test_the_dependency_file(tmp_path, files, expected):
    assert read_folder(write(tmp_path, files)).dependency_file == expected


def test_the_date_is_that_of_the_last_commit_of_code(tmp_path):
    commit(tmp_path, {"one/a.py": "", "one/b.ipynb": ""})
    commit(
        tmp_path, {"one/README.md": "", "one/requirements.txt": "", "one/setup.py": "", "two/a.py": ""}, "2024-01-02"
    )
    write(tmp_path, {"one/b.ipynb": "{}", "one/mine.py": ""})
    assert read_folder(tmp_path / "one").last_change == OLD
    assert read_folder(tmp_path).last_change.day == datetime.date(2024, 1, 2)


def test_a_shallow_clone(tmp_path):
    origin = commit(commit(tmp_path / "origin", {"a.py": ""}, "2018-01-01"), {"b.py": ""})
    git(tmp_path, "clone", "--depth=1", origin.as_uri(), "clone")
    assert read_folder(tmp_path / "clone").last_change == OLD


def test_work_in_progress(tmp_path):
    today = LastChange(datetime.date.today(), "uncommitted")
    git(write(tmp_path, {"a.py": ""}), "init")
    assert read_folder(tmp_path).last_change == today
    write(commit(tmp_path, {"a.py": ""}), {"b.py": "", "c.py": ""})
    assert read_folder(tmp_path).last_change == today


def test_without_a_history_the_files_give_the_date(tmp_path, monkeypatch):
    write(commit(tmp_path, {"a.py": ""}), {"unpacked/a.py": "", "unpacked/README.md": ""})
    then = datetime.datetime(2020, 5, 6, 12)
    for name in ("a.py", "unpacked/a.py"):
        os.utime(tmp_path / name, (then.timestamp(), then.timestamp()))
    assert read_folder(tmp_path / "unpacked").last_change == LastChange(then.date(), "files")
    monkeypatch.setenv("PATH", "")
    facts = read_folder(tmp_path)
    assert facts.last_change == LastChange(then.date(), "files") and "git could not" in facts.notes[0]


def test_git_runs_nothing_that_the_repository_names(tmp_path):
    folder = commit(tmp_path / "clone", {"sub/a.py": "", ".gitattributes": "* filter=x diff=x", ".gitignore": "sub"})
    header, _, message = git(folder, "cat-file", "commit", "HEAD").partition("\n\n")
    signed = f"{header}\ngpgsig -----BEGIN PGP SIGNATURE-----\n -----END PGP SIGNATURE-----\n\n{message}\n"
    git(folder, "update-ref", "HEAD", git(folder, "hash-object", "-wt", "commit", "--stdin", input=signed))
    subtree = git(folder, "rev-parse", "HEAD:sub")
    program = write(tmp_path, {"program": f"#!/bin/sh\ntouch {tmp_path}/ran\n"}) / "program"
    program.chmod(0o755)
    keys = ("core.fsmonitor", "core.pager", "gpg.program", "filter.x.clean", "diff.x.textconv", "remote.o.uploadpack")
    settings = {"log.showSignature": "true", "protocol.file.allow": "always", "remote.o.url": tmp_path}
    for key, value in (dict.fromkeys(keys, program) | settings | {"remote.o.promisor": "true"}).items():
        git(folder, "config", key, value)
    assert read_folder(folder).last_change == OLD
    (folder / ".git" / "objects" / subtree[:2] / subtree[2:]).unlink()  # a partial clone would fetch it
    assert read_folder(write(folder, {"b.py": ""})).last_change.source == "files"
    assert not (tmp_path / "ran").exists()


def stated(folder):
    return [f"{it.subject} {it.version}{'+' * it.is_minimum}" for it in read_folder(folder).versions]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Needs tensorflow\xa02.3.0, and Python 3.8+.", ["tensorflow 2.3.0", "python 3.8+"]),
        ("pip install tensorflow-gpu==1.12 keras>=2.2", ["tensorflow 1.12", "keras 2.2+"]),
        ("- **TensorFlow**: 2.9 or later\n| Keras | 2.x |", ["tensorflow 2.9+", "keras 2"]),
        ("![](https://a.example/badge/Python-3.10%2B-blue)", ["python 3.10+"]),
        ("[TensorFlow](https://a.example) v1.4 + Keras 2.1", ["tensorflow 1.4", "keras 2.1"]),
        ("python3 a.py, opencv-python 3.4, tensorflow-hub 0.9, tensorflow<2, Keras 3D, Keras\n2. Run, TF 2019", []),
    ],
)
def test_versions_in_the_readme(tmp_path, text, expected):
    assert stated(write(tmp_path, {"README.md": text})) == expected


def test_versions_in_models(tmp_path):
    models = {
        "a.h5": b"\x89HDF\r\n\x1a\nkeras_version\0\0GCOL\x08" + b"\0" * 7 + b"2.2.4-tf",
        "b/keras_metadata.pb": b'\n\x01{"keras_version": "2.8.0"}',
        "b/saved_model.pb": b'\x08\x01"\x05serve*\x052.8.12\x07unknown',
        "pointer.h5": "version 1.0.0",
    }
    with zipfile.ZipFile(tmp_path / "a.keras", "w") as archive:
        archive.writestr("metadata.json", '{"keras_version": "3.11.3"}')
    assert stated(write(tmp_path, models)) == ["keras 2.2.4", "keras 3.11.3", "keras 2.8.0", "tensorflow 2.8.1"]


def test_versions_in_a_notebook(tmp_path):
    printed = {
        "%tensorflow_version 1.x\nimport keras": "Using TensorFlow backend.\n",
        "print(np.__version__)\nprint(tf.__version__)": "1.19.5\n1.15.2\n",
        "print('Keras version:', keras.__version__)": "Keras version: 2.3.1\n",
        "pd.__version__": "'1.1.5'",
    }
    cells = [{"cell_type": "code", "source": code, "outputs": [{"text": [text]}]} for code, text in printed.items()]
    write(tmp_path, {"a.ipynb": json.dumps({"cells": cells, "metadata": {"language_info": {"version": "3.6.9"}}})})
    assert stated(tmp_path) == ["python 3.6.9", "tensorflow 1", "tensorflow 1.15.2", "keras 2.3.1"]
    assert read_folder(tmp_path).standalone_keras == "a.ipynb"
