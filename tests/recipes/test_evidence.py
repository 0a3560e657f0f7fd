"""A report from a real GPU becomes a source of its stack."""

import msgspec
import pytest
from msgspec.structs import replace
from recipe_tools import Unfit
from recipe_tools.evidence import read_report, with_report
from recipe_tools.write import recipe_text
from support.frozen import frozen_recipes

from tfsetup.model.errors import BadInput
from tfsetup.model.report import HardwareReport, ReportedCheck, ReportedGpu
from tfsetup.payload.verify_probe import GPU_CHECKS
from tfsetup.recipes.load import read_recipe

RECIPES = frozen_recipes()
FIRST, SECOND = RECIPES.releases[0].cuda.stacks
REPORT = HardwareReport(
    format=1,
    tfsetup="0.2.0",
    date="2026-12-25",
    ok=True,
    backend="cuda",
    platform="linux-x86_64",
    gpus=(ReportedGpu("NVIDIA L4", "8.9"),),
    driver="580.95.05",
    tensorflow="2.22.0",
    packages={"tensorflow": "2.22.0", **SECOND.packages},
    checks=tuple(ReportedCheck(name, "GPU:0", "passed") for name in GPU_CHECKS),
)


def with_result(name, result):
    checks = tuple(replace(each, result=result) if each.name == name else each for each in REPORT.checks)
    return replace(REPORT, ok=False, checks=checks)


def test_a_passing_report_is_recorded_once_and_puts_its_stack_before_those_without_evidence(tmp_path):
    (tmp_path / "report.json").write_bytes(msgspec.json.encode(REPORT))
    recipe = with_report(RECIPES, read_report(tmp_path / "report.json"), "https://forum.example/1")
    proven, other = recipe.cuda.stacks
    assert (proven.name, proven.field_evidence, other) == (SECOND.name, "trained", FIRST)
    [source] = proven.sources
    assert (source.gpus, source.url) == (("8.9",), "https://forum.example/1")
    assert "NVIDIA L4, driver 580.95.05" in source.what
    assert with_report(replace(RECIPES, releases=(recipe,)), REPORT, source.url) == recipe


def test_a_failure_is_recorded_and_is_no_evidence_of_training():
    stack = with_report(RECIPES, with_result("cnn", "failed")).cuda.stacks[1]
    assert (stack.field_evidence, stack.sources[0].kind) == ("none", "failed")
    assert stack.sources[0].what.endswith("failed: cnn")


@pytest.mark.parametrize(
    ("report", "why"),
    [
        (replace(REPORT, backend="cpu"), "not of an NVIDIA GPU"),
        (replace(REPORT, tensorflow="2.99.0"), "no recipe"),
        (replace(REPORT, packages=REPORT.packages | {"nvidia-cudnn-cu12": "9.99"}), "no stack"),
        (replace(REPORT, platform="windows-x86_64"), "no stack"),
        (with_result("cnn", "not run"), "did not run"),
        (replace(REPORT, checks=tuple(replace(each, device="CPU:0") for each in REPORT.checks)), "did not run"),
    ],
)
def test_a_report_that_says_nothing_of_a_stack_is_refused(report, why):
    with pytest.raises(Unfit, match=why):
        with_report(RECIPES, report)


def test_a_reports_text_cannot_break_the_recipe_or_the_table(tmp_path):
    recipe = with_report(RECIPES, replace(REPORT, gpus=(ReportedGpu('L4"|\n](x) <b>\x1b', "sm_89"),)))
    assert not set(recipe.cuda.stacks[0].sources[0].what) & set('"|\n]<\x1b')
    (tmp_path / "recipe.toml").write_text(recipe_text(recipe))
    assert read_recipe(tmp_path / "recipe.toml")[0] == recipe


@pytest.mark.parametrize("content", ["", "[]", '{"ok": true, "checks": []}', '{"format": 2}'])
def test_another_kind_of_file_is_refused_by_name(tmp_path, content):
    (tmp_path / "other.json").write_text(content)
    with pytest.raises(BadInput, match=r"other\.json"):
        read_report(tmp_path / "other.json")
