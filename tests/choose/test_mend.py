"""A way past a dependency file that cannot be installed as it stands."""

import hashlib

import pytest
from support.folders import offer, write_folder
from support.index import Index
from support.wheels import make_sdist


def install_with(tiny, lines, code="import tensorflow", *options, **more):
    write_folder(tiny.project, {"requirements.txt": lines, "train.py": code})
    return tiny.install(*options, **more)


@pytest.mark.sampled
@pytest.mark.parametrize(
    "line",
    [
        "no-such-package==1.0",
        "friend==7.7",
        "ancient",
        "numpy==0.9",
        "pyodbc===4.0.0-unsupported",
        "gone @ file:///gone/gone-1.0-py3-none-any.whl",
        "pip install this",
        "tensorflow==0.12.1",
        "tf-nightly",
    ],
)
def test_one_broken_line_is_listed_and_the_rest_is_kept(tiny, line):
    assert install_with(tiny, f"pandas==1.0\n{line}\ntensorflow>=3\n")["scan"]["dropped"] == [line]
    assert tiny.packages()["pandas"] == "1.0"
    asked = len(tiny.index.requests)
    assert (tiny.install()["changed"], len(tiny.index.requests)) == (False, asked)


@pytest.mark.parametrize(("code", "dropped"), [("import pandas", "numpy==2.5"), ("import numpy", "pandas==1.0")])
def test_the_pin_of_what_the_code_imports_is_kept(tiny, code, dropped):
    assert install_with(tiny, "pandas==1.0\nnumpy==2.5\ntensorflow==3.1.0\n", code)["scan"]["dropped"] == [dropped]


def test_a_line_that_only_stood_beside_the_fault_is_restored(tiny):
    offer(tiny, "scipy", "1.0", requires=["numpy==0.9", "friend"])
    offer(tiny, "scipy", "2.0")
    result = install_with(tiny, "scipy==1.0\nnumpy==1.5\nfriend==1.0\ntensorflow==3.1.0\n", "import scipy")
    assert result["scan"]["dropped"] == ["scipy==1.0"]
    assert (tiny.packages()["scipy"], tiny.packages()["numpy"]) == ("2.0", "1.5")


def test_a_source_that_fails_to_build_takes_the_line_that_needs_it_along(tiny):
    tiny.index.wheels.update([make_sdist("mysqlclient", "1.0", before="raise OSError('mysql_config not found')")])
    offer(tiny, "orm", requires=["mysqlclient"])
    assert install_with(tiny, "orm==1.0\nfriend==1.0\ntensorflow==3.1.0\n")["scan"]["dropped"] == ["orm==1.0"]
    assert "friend" in tiny.packages()


@pytest.mark.thorough
def test_a_freeze_of_a_whole_machine_keeps_what_the_code_imports(tiny):
    lines = "".join(f"gone-{number}==1.0\n" for number in range(40))
    assert len(install_with(tiny, f"{lines}pandas==1.0\n", "import pandas")["scan"]["dropped"]) == 40
    assert tiny.packages()["pandas"] == "1.0"


def test_a_package_that_was_only_inferred_never_fails_the_install_nor_moves_a_pin(tiny):
    offer(tiny, "scipy", requires=["numpy>=2"])
    result = install_with(tiny, "numpy==1.5\ntensorflow==3.1.0\n", "import scipy, cv2, pandas")
    assert (result["scan"]["added"], result["scan"]["dropped"]) == (["pandas"], [])
    assert all(name in "".join(result["plan"]["warnings"]) for name in ("scipy", "opencv-python"))


def test_a_broken_line_does_not_cost_the_pins_that_an_older_release_can_keep(tiny):
    result = install_with(tiny, "laggard==1.0\nno-such-package\n")
    assert (result["scan"]["dropped"], result["plan"]["tensorflow"]) == (["no-such-package"], "3.0.1")


def test_a_line_is_followed_again_once_the_file_is_corrected(tiny):
    install_with(tiny, "pandas==1.0\nnumpy==1.5\nancient\ntensorflow==3.1.0\n")
    offer(tiny, "ancient", "2.0")
    assert install_with(tiny, "numpy==1.5\nancient\ntensorflow==3.1.0\n")["scan"]["dropped"] == []


@pytest.mark.parametrize("text", ["Package  Version\n-------- -------\nnumpy    1.5\n", "friend\nnumpy = 1.5\n"])
def test_pins_as_people_write_them(tiny, text):
    assert (install_with(tiny, text)["scan"]["dropped"], tiny.packages()["numpy"]) == ([], "1.5")


def test_a_file_that_is_no_list_is_passed_over_but_never_costs_a_venv_its_packages(tiny):
    listing = "# Name   Version   Build  Channel\nfriend   1.0   py_0\n"
    assert "passed over" in "".join(install_with(tiny, listing)["plan"]["warnings"])
    install_with(tiny, "friend\n")
    install_with(tiny, listing, expect=2)
    assert "friend" in tiny.packages()


@pytest.mark.parametrize("line", ["-r ../private.txt", "-c ../private.txt", "-r link.txt"])
def test_a_found_file_includes_nothing_from_outside_the_folder(tiny, line):
    (tiny.project.parent / "private.txt").write_text("friend\n")
    (tiny.project / "link.txt").symlink_to(tiny.project.parent / "private.txt")
    error = install_with(tiny, f"{line}\n", expect=2)["error"]
    assert (error["code"], tiny.index.requests) == ("bad-path", [])
    assert tiny.install("-r", "requirements.txt")["changed"]


def test_a_found_file_includes_its_neighbours(tiny):
    write_folder(tiny.project, {"more/base.txt": "friend\n"})
    install_with(tiny, "-r more/base.txt\n")
    assert "friend" in tiny.packages()


def test_a_named_file_fails_and_names_the_option_that_gets_past(tiny):
    error = install_with(tiny, "friend==7.7\n", "", "-r", "requirements.txt", expect=3)["error"]
    assert error["fix"].endswith(":  --loosen")
    for is_first in (True, False):
        result = tiny.install("-r", "requirements.txt", "--loosen")
        assert (result["changed"], result["scan"]["dropped"]) == (is_first, ["friend==7.7"])
    assert (tiny.install()["changed"], tiny.packages()["friend"]) == (False, "1.0")


def test_a_line_with_a_hash_is_never_loosened(tiny):
    digest = hashlib.sha256(tiny.index.wheels["ancient-1.0-py3-none-any.whl"]).hexdigest()
    install_with(tiny, f"ancient==1.0 --hash=sha256:{digest}\ntensorflow==3.1.0\n", expect=3)
    assert not tiny.venv.exists()


def test_a_private_package_is_never_replaced_by_a_public_one_of_its_name(tiny):
    private = Index([])
    try:
        result = install_with(tiny, f"--extra-index-url {private.url}\nfriend==7.7\n")
        assert (result["scan"]["dropped"], "friend" in tiny.packages()) == (["friend==7.7"], False)

        (tiny.project / "requirements.txt").unlink()
        table = f'[[tool.uv.index]]\nname = "ours"\nurl = "{private.url}"\nexplicit = true\n'
        table += '[tool.uv.sources]\npandas = { index = "ours" }\n'
        write_folder(tiny.project, {"pyproject.toml": f'[project]\nname = "a"\ndependencies = ["pandas"]\n{table}'})
        tiny.install(expect=3)
        assert not tiny.index.downloads("pandas")
    finally:
        private.close()
