"""setup.py and setup.cfg after -r."""

import pytest

from tfsetup.model.errors import BadInput
from tfsetup.request.requirements import RequirementList

SETUP_PY = """
raise SystemExit("never run \\d")
BASE = ["six"]
NEEDS: list = BASE + ["pandas>=2"]
setup(version=read(), install_requires=NEEDS, python_requires=">=3.9", extras_require={"GPU": "cupy", "dev": ["ruff"]})
"""
SETUP_CFG = """
[options]
python_requires = >=3.9
install_requires =
    six  # 100%
    pandas>=2
[options.extras_require]
GPU = cupy
dev = ruff
"""


def read(folder, files, *extras):
    for name, text in files.items():
        (folder / name).write_text(text)
    wanted = RequirementList(extras)
    wanted.add_file(folder / next(iter(files)))
    return wanted.as_request()


@pytest.mark.parametrize(
    "files", [{"setup.py": SETUP_PY}, {"setup.cfg": SETUP_CFG}, {"setup.py": "setup()", "setup.cfg": SETUP_CFG}]
)
def test_literal_requirements(tmp_path, files):
    request = read(tmp_path, files, "gpu")
    assert (request.requirements, request.python_range) == (("six", "pandas>=2", "cupy"), ">=3.9")


def test_an_extra_that_is_only_a_marker_is_always_taken(tmp_path):
    code = """setup(install_requires=[], extras_require={':os_name=="nt"': ["six"]})"""
    (line,) = read(tmp_path, {"setup.py": code}).requirements
    assert line.replace(" ", "") == 'six;os_name=="nt"'


def test_a_list_in_another_file(tmp_path):
    files = {"setup.cfg": "[options]\ninstall_requires = file: a.txt", "a.txt": "six"}
    assert read(tmp_path, files).requirements == ("six",)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("setup.py", "setup(install_requires=open('a').readlines())", "does not spell out `install_requires`"),
        ("setup.py", "A = ['six']\nif gpu: A.append('cupy')\nsetup(install_requires=A)", "does not spell out"),
        ("setup.py", "A = ['six']\nif gpu: A += ['cupy']\nsetup(install_requires=A)", "does not spell out"),
        ("setup.py", "setup(install_requires=[['six']])", "Expected `str`"),
        ("setup.py", "print 'a'", "not valid Python 3"),
        ("setup.cfg", "[flake8]", "does not spell out"),
        ("setup.cfg", "six", "no section headers"),
    ],
)
def test_what_is_not_spelled_out_is_refused(tmp_path, name, text, cause):
    with pytest.raises(BadInput, match=cause):
        read(tmp_path, {name: text})
