"""A command changes the venv of the project that it is run in, and that venv runs this project's code."""

import shutil

import pytest
from support.forked import forked, install
from support.tiny import contents
from support.wheels import write_project


@pytest.mark.parametrize("venv", ["project/.venv", "venvs/shared"])
@pytest.mark.parametrize("other", ["table", "requirements", "nested table"])
@pytest.mark.sampled
def test_another_projects_active_venv_is_left_alone(team, tiny, venv, other):
    first = tiny.root / venv
    team.write(["friend"], recipes=str(tiny.recipes))
    team.install("--venv", first)
    before = contents(first)
    (folder := tiny.project / "inner" if other == "nested table" else tiny.root / "other").mkdir()
    (folder / "requirements.txt").write_text("plots")
    if other != "requirements":
        (folder / "pyproject.toml").write_text('[tool.tfsetup]\ntf = "3.0"\n')
    tiny.env["VIRTUAL_ENV"] = first
    result = team.install("-r", "requirements.txt", "--recipes", tiny.recipes, cwd=folder)
    assert result["venv"] == team.run("uninstall", cwd=folder)["venv"] == str(folder / ".venv")
    assert contents(first) == before


def test_init_in_an_empty_folder_does_not_take_over_another_projects_venv(team, tiny):
    team.write(["friend"])
    team.install()
    before, tiny.env["VIRTUAL_ENV"] = contents(tiny.venv), tiny.venv
    (tiny.root / "new").mkdir()
    assert team.run("init", cwd=tiny.root / "new")["table"] == {"target": "auto"}
    assert contents(tiny.venv) == before


def test_the_active_venv_is_used_in_its_own_project_outside_any_and_where_it_has_none(team, tiny):
    team.write()
    team.install()
    (tiny.project / "docs").mkdir()
    (tiny.project / "docs/requirements.txt").touch()
    (tiny.root / "scratch").mkdir()
    tiny.env["VIRTUAL_ENV"] = tiny.venv
    for folder in (tiny.project / "docs", tiny.root / "scratch"):
        assert team.install(cwd=folder)["venv"] == str(tiny.venv)
    tiny.env["VIRTUAL_ENV"] = tiny.venv = tiny.root / "venv"
    tiny.make_plain_venv()
    assert team.install()["venv"] == str(tiny.venv)


def test_every_command_finds_the_projects_venv_from_a_folder_in_it(team, tiny):
    team.write()
    team.install()
    team.install("friend")
    (tiny.project / "src").mkdir()
    for command in (["rollback", "--no-verify"], ["config"], ["uninstall"]):
        assert team.run(*command, cwd=tiny.project / "src")["venv"] == str(tiny.venv)


@pytest.mark.parametrize("how", [shutil.copytree, shutil.move], ids=["copied", "moved"])
@pytest.mark.parametrize("by", ["tfsetup", "hand", "project"])
@pytest.mark.sampled
def test_a_project_that_went_elsewhere_with_its_venv_runs_its_own_code(tiny, how, by):
    file = write_project(tiny.project, "mine", "1.0") / "pyproject.toml"
    if by == "project":
        file.write_text(f'{file.read_text()}[tool.tfsetup]\neditable = ["."]\n')
    tiny.install(*["-e", "."] * (by == "tfsetup"))
    if by == "hand":
        tiny.by_hand("install", "-e", tiny.project)
    tiny.project = how(tiny.project, tiny.root / "elsewhere", **({"symlinks": True} if how is shutil.copytree else {}))
    tiny.venv = tiny.project / "venv"
    assert "mine comes from" in tiny.tfsetup("status", "--venv", tiny.venv).stdout
    tiny.install()
    assert tiny.python("import mine; print(mine.__file__)", cwd="/") == str(tiny.project / "mine.py")
    assert tiny.tfsetup("status", "--venv", tiny.venv, "--json").json["drift"] == []
    tiny.install("-e", ".")


def test_a_venv_that_moved_alone_keeps_its_project(tiny):
    install(tiny, "-e", write_project(tiny.project, "mine", "1.0"))
    tiny.venv = tiny.venv.rename(write_project(tiny.root / "other", "other", "1.0") / "venv")
    install(tiny)
    assert tiny.python("import mine; print(mine.__file__)", cwd="/") == str(tiny.project / "mine.py")
    assert forked(tiny, "status", "--venv", tiny.venv, "--json").json["drift"] == []
