"""[tool.tfsetup], and `init`, which writes it."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support.running import ROOT
from support.tiny import PYTHON

from tfsetup.model.errors import BadInput
from tfsetup.model.request import Settings
from tfsetup.request.project import read_project

THEIRS = """# Our app
[project]
name = "app"  # short
dependencies = [
  "plots",  # pretty
]

[tool.ruff]
fix = true
""".replace("\n", "\r\n")


def read(tmp_path, lines, encoding="utf-8"):
    (file := tmp_path / "pyproject.toml").write_text(f"[tool.tfsetup]\n{lines}\n", encoding)
    return read_project(file).request


def test_a_line_that_leaves_the_project_leaves_the_venv_and_ones_own_stay(team, tiny):
    team.write(["plots"], with_=["pandas"], tf="3.0", target="cpu", threads=2)
    (inside := tiny.project / "notebooks").mkdir()
    env = team.install("--with", "friend", "--quiet-logs", cwd=inside)["plan"]["env"]
    assert tiny.packages().keys() == {"tensorflow-cpu", "numpy", "pip", "plots", "pandas", "friend"}
    assert {"TF_NUM_INTRAOP_THREADS": "2", "CUDA_VISIBLE_DEVICES": "-1"}.items() <= env.items()
    assert team.install("--upgrade")["plan"]["tensorflow"] == "3.0.1"
    assert team.run("plan", "--threads", "5")["env"]["TF_NUM_INTRAOP_THREADS"] == "5"

    team.write(["plots"], tf="3.0")
    assert team.run("status")["drift"] == [
        "pyproject.toml differs from the last install in: target, requirements, threads."
    ]
    assert team.install("--no-project")["changed"] is False
    assert team.install()["plan"]["env"].keys() == {"TF_CPP_MIN_LOG_LEVEL"}
    assert tiny.packages().keys() == {"tensorflow-cpu", "numpy", "pip", "plots", "friend"}

    team.run("rollback", "--no-verify")
    assert "pandas" in tiny.packages()
    team.install()
    assert tiny.packages().keys() == {"tensorflow-cpu", "numpy", "pip", "plots", "friend"}


def test_init_describes_the_venv_and_keeps_every_byte_of_the_file(team, tiny):
    team.file.write_bytes(THEIRS.encode())
    team.install("--recipes", tiny.recipes, "--tf", "3.0", "--with", "pandas", "--with", "plots", "--threads", "2")
    tiny.by_hand("install", "friend")
    expected = {"tf": "3.0", "python": PYTHON, "with": ["pandas", "friend"], "recipes": ["recipes"], "threads": 3}
    assert team.run("init", "--threads", "3")["table"] == expected
    assert team.file.read_bytes().startswith(f"{THEIRS}\r\n[tool.tfsetup]\r\n".encode())

    team.file.write_text(team.file.read_text().replace('"pandas", ', "").replace('tf = "3.0"', 'tf = "3.0"  # ours'))
    team.install()
    assert "pandas" not in tiny.packages()
    assert team.run("init", "--tf", "3.1", "friend>=1")["table"] == expected | {"tf": "3.1", "with": ["friend>=1"]}
    assert 'tf = "3.1"  # ours' in team.file.read_text()
    before = team.file.read_bytes()
    assert team.run("init", "--extra", "docs", expect=2)["error"]
    assert team.file.read_bytes() == before


def test_init_finds_the_requirements_file_of_a_project_without_pyproject(team, tiny):
    (tiny.project / "requirements.txt").write_text("plots\n")
    assert team.run("lock", expect=2)["error"]["fix"].endswith("tfsetup init")
    assert team.run("init")["table"] == {"requirements": ["requirements.txt"]}
    assert team.run("plan")["requirements"] == ["plots"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_values_as_people_type_them(tmp_path, encoding):
    request = read(tmp_path, 'tf = 2.20\npython = 3.10\nwith = "pandas"\ndevices = [0, 1]', encoding)
    assert (request.tensorflow, request.python, request.requirements) == ("==2.20.*", "3.10", ("pandas",))
    assert request.settings.devices == ("0", "1")


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ("legacy_keras = true", "no key `legacy_keras`.*`legacy-keras`"),
        ("gpu = true", 'no key `gpu`.*target = "gpu"'),
        ("zzz = 1", "no key `zzz`.*memory-growth"),
        ('target = "cuda"', '`target`.*"auto", "gpu" or "cpu"'),
        ('tensorboard = "yes"', "`tensorboard`.*bool"),
        ("keras = 4", "`keras`.*2 or 3"),
        ("keras = 3\nlegacy-keras = true", "`keras` and `legacy-keras` contradict"),
        ("threads = 0", "`threads`.*>= 1"),
        ('tf = "new"', "`tf` 'new' is not"),
        ('python = "/usr/bin/python3"', "`python`.*not a version"),
        ('with = ["a b"]', r"tool.tfsetup\]: 'a b' is not a requirement"),
        ('platforms = ["mac"]', "macos-aarch64"),
        ('target = "cpu"\ndevices = 0', "name a GPU"),
        ("tf = ", "not valid TOML"),
    ],
)
def test_a_wrong_key_or_value_is_named(tmp_path, lines, said):
    with pytest.raises(BadInput) as caught:
        read(tmp_path, lines)
    assert "pyproject.toml" in caught.value.message
    caught.value.args = (f"{caught.value.message} {caught.value.fix}".replace("\n", " "),)
    caught.match(said)


def test_the_sample_with_every_key_opens():
    project = read_project(ROOT / "tests/formats/project-1/every-key.toml", with_lock=False)
    assert project.request.requirements[:3] == ("plots", "pytest", "pandas>=1")
    assert project.request.settings == Settings(("0", "1"), True, "50%", 4, True)


@pytest.mark.parametrize(
    "saved",
    [
        '# Łukasz\n[project]\nname = "app"\n'.encode("cp1250"),
        '[project]\r\ndescription = "Проект"\r\n'.encode("cp1251"),
        '# 项目说明\n[project]\nname = "app"\n'.encode("gbk"),
        b'# one\r\n[project]\nname = "app"\r\nversion = "1"\n',
    ],
    ids=["Windows-1250", "Windows-1251", "GBK", "mixed line ends"],
)
def test_init_keeps_every_byte_that_was_there(team, saved):
    team.file.write_bytes(saved)
    team.run("init", "--cpu")
    assert team.file.read_bytes().startswith(saved)
    assert team.run("init", "--threads", "2")["table"] == {"target": "cpu", "threads": 2}


def test_a_new_key_goes_above_the_next_tables_comment(team):
    team.file.write_text('[tool.tfsetup]\ntarget = "cpu"\n\n# about black\n[tool.black]\n')
    team.run("init", "--threads", "2")
    assert team.file.read_text() == '[tool.tfsetup]\ntarget = "cpu"\nthreads = 2\n\n# about black\n[tool.black]\n'


def test_inits_that_run_at_once_lose_no_name(team, tiny):
    names = [f"package{number}" for number in range(8)]
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(lambda name: team.run("init", name), names))
    assert sorted(team.run("init")["table"]["with"]) == names
    assert tiny.litter() == []


def test_a_project_file_over_the_size_limit_is_refused(team):
    team.file.write_text('[tool.tfsetup]\ntf = "3.0"\n#' + "x" * 2**24)
    assert team.run("plan", expect=2)["error"]["code"] == "file-too-large"


def test_init_takes_up_an_environment_file(team, tiny):
    (tiny.project / "environment.yml").write_text("dependencies:\n  - pandas\n  - pip:\n    - friend\n")
    assert team.run("init", "--recipes", tiny.recipes)["table"]["requirements"] == ["environment.yml"]
    team.install()
    assert {"pandas", "friend"} < tiny.packages().keys()
