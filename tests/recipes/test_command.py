import json

import msgspec
import pytest
from msgspec.structs import replace
from support.frozen import FOLDER, frozen_recipes, frozen_tfsetup
from support.running import tfsetup

from tfsetup.model.errors import BadInput
from tfsetup.model.machine import Driver, Gpu, Machine
from tfsetup.recipes.format1 import Recipe1, migrate
from tfsetup.recipes.load import load_recipes
from tfsetup.tools.compatibility.table import capability_ranges, python_ranges, rows_for

LINUX = {"os": "linux", "arch": "x86_64", "pythons": ["3.11"]}
H100 = {**LINUX, "gpus": [{"vendor": "nvidia", "compute_capability": "9.0"}], "driver": {"version": "535.183.01"}}
TEMPLATE = (FOLDER / "tensorflow-2.22.toml").read_text()
FORMAT_1 = (FOLDER.parents[1] / "formats/0.1.0/recipe.toml").read_text()


def recipes_on(machine, folder, *options):
    (folder / "machine.json").write_text(json.dumps(machine))
    return frozen_tfsetup("recipes", "--machine", folder / "machine.json", *options)


def test_it_marks_what_fits_and_says_why_the_rest_does_not(tmp_path):
    rows = {row["tensorflow"]: row for row in recipes_on(H100, tmp_path, "--json").json["recipes"]}
    assert [release for release, row in rows.items() if row["chosen"]] == ["2.16.2"]
    assert (rows["2.16.2"]["fits"], rows["2.16.2"]["reason"]) == (["cpu", "cuda"], None)
    assert rows["2.22.0"]["fits"] == ["cpu"]
    assert "driver 555" in rows["2.22.0"]["reason"]
    assert "12.0" in rows["2.22.0"]["capabilities"] and "10.0" not in rows["2.22.0"]["capabilities"]


def test_the_table_fits_80_columns(tmp_path):
    table, notes = recipes_on(H100, tmp_path).stdout.split("\n\n")
    lines = table.splitlines()
    assert len(lines) == 1 + len(frozen_recipes().releases)
    assert max(map(len, lines)) <= 80
    assert [line.split()[0] for line in lines if "*" in line] == ["2.16.2"]
    assert "2.17-2.18: needs driver 545" in notes


def test_the_table_shows_the_field_evidence_of_the_stack_that_this_gpu_gets():
    def evidence(capability):
        gpu = Gpu(vendor="nvidia", compute_capability=capability)
        machine = Machine(os="linux", arch="x86_64", gpus=(gpu,), driver=Driver("580.95.05"))
        return rows_for(only_2_21, machine)[0].field_evidence

    recipes = load_recipes()
    only_2_21 = replace(recipes, releases=tuple(each for each in recipes.releases if each.minor == "2.21"))
    assert (evidence("8.6"), evidence("7.0")) == ("trained", "none")


def test_format_1_still_prefers_its_smallest_stack():
    old = msgspec.toml.decode(FORMAT_1, type=Recipe1)
    small = old.cuda.stacks[0]
    large = replace(small, name="large", download_bytes=small.download_bytes + 1)
    assert migrate(replace(old, cuda=replace(old.cuda, stacks=(large, small)))).cuda.stacks == (small, large)


def test_a_machine_that_nothing_fits_still_gets_the_table(tmp_path):
    text = recipes_on({**LINUX, "libc": {"name": "musl", "version": "1.2.5"}}, tmp_path).stdout
    assert all(line.endswith(" no") for line in text.split("\n\n")[0].splitlines()[1:])
    assert "musl" in text and "*" not in text


def test_ranges_break_at_a_gap():
    assert python_ranges(("3.9", "3.10", "3.12")) == "3.9-3.10, 3.12"
    assert capability_ranges(("8.6", "8.7", "8.9", "9.0", "12.0")) == "8.6-9.0, 12.0"


def test_a_site_can_add_a_release_and_replace_one(tmp_path):
    (tmp_path / "new.toml").write_text(TEMPLATE.replace("2.22", "2.99"))
    (tmp_path / "cpu-only.toml").write_text(FORMAT_1.partition("\n[cuda]")[0].replace("3.1.0", "2.22.0"))
    rows = {
        row["tensorflow"]: row for row in recipes_on(LINUX, tmp_path, "--recipes", tmp_path, "--json").json["recipes"]
    }
    assert rows["2.99.0"]["chosen"]
    assert (rows["2.22.0"]["cuda"], rows["2.21.0"]["cuda"]) == (None, "12.5")


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('version = "2.22.0"', 'version = "2.22"', "version"),
        ('version = "2.22.0"', "version = 2.22", "version"),
        ('version = "2.22.0"', "", "version"),
        ("format = 2", "format = 4", "format"),
        ("format = 2", "format = 2\nlimit = []", "limit"),
        ("format = 2", "format = ", "line 2"),
        ('versions = ">=1.26,<3"', 'versions = "1.26"', "limits[0]"),
        ('pythons = ["3.10", ', "pythons = [3.10, ", "platforms[0].pythons[0]"),
        ('name = "linux-x86_64"', 'name = "linux-x86-64"', "platforms[0].name"),
        ('name = "linux-aarch64"', 'name = "linux-x86_64"', "platforms"),
        ('platforms = ["linux-x86_64"]\nbuilds', 'platforms = ["linux"]\nbuilds', "pins["),
        ('builds = ["cpu"]', 'builds = ["cpus"]', "builds"),
        ('accelerator = "cuda"', 'accelerator = "cpu"', "builds[2].cuda"),
        ('name = "standard"', 'name = "cpu"', "builds"),
        ('name = "cpu"', 'name = "cpu"\nindex = "my.host"', "builds[0].index"),
        ('feature = "tensorboard"', 'feature = "tensorbord"', "feature"),
        ('packages = { tensorflow = "2.22.0" }', "packages = {}", "pins"),
        ('packages = { tensorflow = "2.22.0" }', 'packages = { tensorflow = "2.21.0" }', "pins"),
        ("pip = ", '"--index-url" = ', "pins[0].packages"),
        ('pip = "', 'pip = ">=', "pins[0].packages"),
        ('pip = "', 'pip = "1..', "pins[0]"),
        ('version = "12.5"', 'version = "14.0"', "cuda.version"),
        ('version = "8.5"', 'version = "8.6"', "cuda.ptx"),
        ('gpus = "<7.5"', 'gpus = "V100"', "gpus"),
        ('capabilities = ["6.0"', 'capabilities = ["sm_60"', "cuda.stacks[0].capabilities[0]"),
    ],
)
def test_a_malformed_recipe_is_refused_by_file_and_key(tmp_path, old, new, named):
    assert old in TEMPLATE
    (tmp_path / "ours.toml").write_text(TEMPLATE.replace(old, new, 1))
    with pytest.raises(BadInput) as caught:
        frozen_recipes([tmp_path])
    assert str(tmp_path / "ours.toml") in caught.value.message
    assert named in caught.value.message.removeprefix(str(tmp_path))


def test_a_recipe_saved_by_powershell_reads_like_a_clean_one(tmp_path):
    (tmp_path / "ours.toml").write_bytes(TEMPLATE.replace("\n", "\r\n").encode("utf-16"))
    assert frozen_recipes([tmp_path]).releases == frozen_recipes().releases


def test_two_recipes_for_one_release_are_refused(tmp_path):
    for name in ("a.toml", "b.toml"):
        (tmp_path / name).write_text(TEMPLATE)
    error = tfsetup("recipes", "--recipes", tmp_path, "--json", expect=2).json["error"]
    assert "a.toml" in error["message"] and "b.toml" in error["message"]


def test_a_folder_without_recipes_is_refused(tmp_path):
    assert str(tmp_path / "absent") in tfsetup("recipes", "--recipes", tmp_path / "absent", expect=2).stderr
