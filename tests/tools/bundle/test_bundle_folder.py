import json
import sys

import msgspec
import pytest
from packaging.tags import Tag
from support.running import ROOT, require, run, tfsetup

from tfsetup.model.errors import BadInput
from tfsetup.model.machine import Libc, Machine
from tfsetup.model.records import PlanRecord
from tfsetup.model.request import Request, Settings
from tfsetup.packages.platforms import target_of
from tfsetup.request.options import InstallOptions
from tfsetup.tools.bundle.folder import Contents, digest_of, open_bundle

WHEEL, TOOL = "wheels/a-1-py3-none-any.whl", "tools/uv-1-py3-none-any.whl"
STARTERS = ROOT / "src" / "tfsetup" / "tools" / "bundle"


@pytest.fixture
def folder(tmp_path):
    names = ("lock.txt", WHEEL, TOOL, "recipes/tensorflow-2.99.toml")
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("content")
    plan = PlanRecord("cpu", "2.19.1", "3.11", "linux-x86_64", {}, {})
    files = {name: digest_of(tmp_path / name) for name in names}
    contents = Contents(1, "0.1.0", plan, "3.11", files, Settings(threads=2, quiet_logs=True))
    (tmp_path / "bundle.json").write_bytes(msgspec.json.encode(contents))
    return tmp_path


def edit_index(folder, old, new):
    (folder / "bundle.json").write_text((folder / "bundle.json").read_text().replace(old, new))


def test_a_bundle_supplies_what_the_job_omits(folder):
    job = open_bundle(folder).applied_to(InstallOptions(Request(settings=Settings(threads=8))))
    assert (job.wheel_folder, job.recipe_folders) == (folder / "wheels", (folder / "recipes",))
    assert job.request.settings == Settings(threads=8, quiet_logs=True)


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda folder: (folder / WHEEL).write_text("CONTENT"), "has been altered"),
        (lambda folder: (folder / WHEEL).write_text("con"), "has 3 bytes in place of 7"),
        (lambda folder: (folder / "lock.txt").unlink(), "lock.txt is missing"),
        (lambda folder: (folder / "bundle.json").unlink(), "not a finished bundle"),
        (lambda folder: edit_index(folder, '"format":1', '"format":3'), "reads up to 2"),
        (lambda folder: edit_index(folder, WHEEL, "../outside"), "Expected `str` matching"),
    ],
)
def test_damage_is_named(folder, damage, complaint):
    damage(folder)
    with pytest.raises(BadInput, match=complaint):
        open_bundle(folder)


def test_the_starter_runs_no_altered_tool(folder):
    run(require("shellcheck"), STARTERS / "starter.sh")
    (folder / "install.py").write_bytes((STARTERS / "starter.py").read_bytes())
    (folder / TOOL).write_text("CONTENT")
    error = json.loads(run(sys.executable, folder / "install.py", "--json", expect=2).stdout)["error"]
    assert error["code"] == "bundle-damaged" and TOOL in error["message"]


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "wheels").mkdir()
    assert tfsetup("bundle", tmp_path, "--json", expect=2).json["error"]["code"] == "not-a-bundle"
    assert [path.name for path in tmp_path.iterdir()] == ["wheels"]


def test_the_oldest_machine_decides_which_wheels_fit():
    machines = [Machine("linux", "aarch64", libc=Libc("glibc", version)) for version in ("2.39", "2.34")]
    target = target_of(machines, "3.12")
    ranks = {tag: rank for rank, tag in enumerate(target.supported_tags())}
    assert target.uv_platform == "aarch64-manylinux_2_34"
    assert (
        ranks[Tag("cp312", "cp312", "manylinux2014_aarch64")] < ranks[Tag("cp312", "cp312", "manylinux_2_34_aarch64")]
    )
    assert Tag("cp38", "abi3", "manylinux_2_28_aarch64") in ranks
    for unfit in ("cp312-cp312-manylinux_2_35_aarch64", "cp311-cp311-linux_aarch64", "py3-none-linux_x86_64"):
        assert Tag(*unfit.split("-")) not in ranks
