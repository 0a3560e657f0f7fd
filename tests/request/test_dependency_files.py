"""Each kind of dependency file, read into the same lines."""

import json

import pytest

from tfsetup.model.errors import BadInput
from tfsetup.model.requirement import applies, parse_named
from tfsetup.request.formats.poetry import as_specifier
from tfsetup.request.requirements import RequirementList

SHA = f"sha256:{'0' * 64}"
FILES = {
    "requirements.txt": "tensorflow==2.15.1\npandas>=2,<3\n",
    "pyproject.toml": '[project]\nname = "démo"\ndependencies = ["tensorflow==2.15.1", "pandas>=2,<3"]\n',
    "poetry.toml": '[tool.poetry.dependencies]\ntensorflow = "2.15.1"\npandas = {version = "^2"}\n',
    "Pipfile": '[packages]\ntensorflow = "==2.15.1"\npandas = {version = ">=2,<3"}\n[dev-packages]\nblack = "*"\n',
    "environment.yml": "dependencies:\n  - pandas >=2, <3  # café\n  - pip:\n    - tensorflow==2.15.1\n",
}


@pytest.fixture
def read(tmp_path):
    def read(name, text, *extras, **how):
        (tmp_path / name).write_text(text, **how)
        wanted = RequirementList(extras)
        wanted.add_file(tmp_path / name)
        return wanted.as_request()

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_lines_however_it_is_saved(read, name, encoding):
    request = read(name, FILES[name], encoding=encoding, newline="\r\n")
    assert request.requirements == ("tensorflow==2.15.1", "pandas<3,>=2")


@pytest.mark.parametrize(
    ("constraint", "specifier"),
    [
        ("^1.2.3", ">=1.2.3,<2"),
        ("^0.2.3", ">=0.2.3,<0.3"),
        ("^0.0.3", ">=0.0.3,<0.0.4"),
        ("^21.7b0", ">=21.7b0,<22"),
        ("~1.2.3", ">=1.2.3,<1.3"),
        ("~1", ">=1,<2"),
        ("1.2.*", "==1.2.*"),
        (">= 1.2 < 1.5", ">=1.2,<1.5"),
        ("*", ""),
        ("~2.7 || ^3.6", ">=2.7,<4"),
        ("3.10.* | 3.9.*", ">=3.9,<3.11"),
    ],
)
def test_poetrys_notation(constraint, specifier):
    assert as_specifier(constraint) == specifier


def test_poetrys_table(read, tmp_path):
    text = """
        [tool.poetry.dependencies]
        python = "~3.10"
        a = [{version = "1", python = "<3.11"}, {version = "2", platform = "darwin"}]
        b = {git = "git@git.example:me/b.git", tag = "v1", extras = ["x"]}
        c = {path = ".", develop = true}
        d = {version = "*", optional = true}
        [tool.poetry.extras]
        more = ["d"]
        [tool.poetry.group.dev.dependencies]
        tensorflow = "^2"
    """
    request = read("pyproject.toml", text, "more")
    assert request.requirements == (
        'a==1; python_version < "3.11"',
        'a==2; sys_platform == "darwin"',
        "b[x] @ git+ssh://git@git.example/me/b.git@v1",
        f"-e {tmp_path.as_uri()}",
        "d",
    )
    assert request.python_range == "<3.11,>=3.10"
    assert "--extra dev" in request.notes[0]


def test_a_project_with_extras_groups_and_uvs_sources(read):
    text = """
        [project]
        name = "My_App"
        requires-python = ">=3.12"
        dependencies = ["private>=1"]
        optional-dependencies = {tf = ["tensorflow", "my-app[all]"], all = ["my_app[tf]"], other = ["no"]}
        [dependency-groups]
        dev = ["my-app[all]", {include-group = "test"}]
        test = ["pytest"]
        [tool.uv]
        constraint-dependencies = ["numpy<2"]
        sources = {private = {git = "https://git.example/p", rev = "abc", subdirectory = "s"}}
    """
    request = read("pyproject.toml", text, "dev")
    assert set(request.requirements) == {
        "private @ git+https://git.example/p@abc#subdirectory=s",
        "tensorflow",
        "pytest",
    }
    assert (request.constraints, request.python_range, request.notes) == (("numpy<2",), ">=3.12", ())


def test_a_pipfiles_lock_gives_its_hashes_and_its_public_index_means_the_usual_one(read):
    meta = {"requires": {"python_version": "3.10"}, "sources": [{"url": "https://pypi.org/simple"}]}
    request = read("Pipfile.lock", json.dumps({"_meta": meta, "default": {"six": {"version": "==1", "hashes": [SHA]}}}))
    assert (request.sources.hashes, request.python_range) == ({"six==1": (SHA,)}, "==3.10.*")
    assert not request.sources.changes_indexes


def test_condas_packages_are_renamed_or_skipped(read):
    specs = ["python=3.10.12", "openssl=1.1.1w", "graphviz", "conda-forge::numpy=1.26", "pytorch 2.1.*", "odd=1=h12_0"]
    request = read("environment.yml", json.dumps({"dependencies": [*specs, "six=1.15", {"pip": ["six==1.16.0"]}]}))
    assert request.requirements == ("six==1.16.0", "numpy==1.26.*", "torch==2.1.*")
    assert (request.python_range, request.sources.from_conda) == ("==3.10.*", ("numpy", "torch"))
    assert request.notes[0].endswith("no Python packages: openssl, graphviz, odd.")


def test_condas_exported_list_saved_as_requirements(read):
    text = "# platform: linux-64\nlibfoo=1.2=h5_0\nsix=1.16.0=pyhd3_1\ntensorflow=2.12.0=pypi_0\npython=3.9.1=h1_0\n"
    request = read("requirements.txt", text)
    assert (request.requirements, request.python_range) == (("tensorflow==2.12.0", "six==1.16.0"), "==3.9.*")


def test_a_freeze_made_inside_conda(read):
    wheel = "file:///home/conda/feedstock_root/x/tensorflow-2.15.0-cp311-cp311-linux_x86_64.whl"
    request = read(
        "r.txt", f"attrs @ file:///tmp/build/attrs_1604765588209/work\ntensorflow @ {wheel}\npkg_resources==0.0.0\n"
    )
    assert request.requirements == ("attrs", "tensorflow==2.15.0")
    assert "attrs, tensorflow" in request.notes[0]


def test_pips_other_ways_to_name_a_package(read, tmp_path):
    (tmp_path / "sub").mkdir()
    text = "-e git+https://git.example/a@v1#egg=a\ngit+git@git.example:me/b#egg=b[x]&subdirectory=s\nc @ ./sub\n"
    assert read("r.txt", text).requirements == (
        "a @ git+https://git.example/a@v1",
        "b[x] @ git+ssh://git@git.example/me/b#subdirectory=s",
        f"c @ {(tmp_path / 'sub').as_uri()}",
    )


def test_index_options(read, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "secret")
    text = "-i https://u:${TOKEN}@a.example/simple --trusted-host a.example\n-f .\n--pre\n--no-binary=A_b,c\n"
    sources = read("r.txt", text).sources
    assert sources.locations == ("https://u:${TOKEN}@a.example/simple", tmp_path.as_uri())
    assert (sources.trusted_hosts, sources.prereleases, sources.no_binary) == (("a.example",), True, ("a-b", "c"))
    assert sources.without_credentials() == sources


def test_a_variable_that_is_no_part_of_a_url_is_filled_in_at_once(read, tmp_path, monkeypatch):
    monkeypatch.setenv("VERSION", "1.26")
    monkeypatch.setenv("HERE", str(tmp_path))
    assert read("r.txt", "numpy==${VERSION}\n-e ${HERE}").requirements == ("numpy==1.26", f"-e {tmp_path.as_uri()}")


@pytest.mark.parametrize(
    "url",
    [
        "file:///home/conda/feedstock_root/build_artifacts/six_1620240208055/work",
        "file:///C:/ci/six_1605187374963/work",
        "file:///private/var/folders/sy/T/abs_d1/croots/recipe/six_1655968827/work/six",
        "file:///opt/conda/conda-bld/six/work",
    ],
)
def test_condas_build_folders(read, url):
    assert read("r.txt", f"six @ {url}").requirements == ("six",)


def test_a_pylocks_groups_folders_and_repositories(read, tmp_path):
    (tmp_path / "lib").mkdir()
    wheels = f'wheels = [{{url = "https://a.example/NAME-1-py3-none-any.whl", hashes = {{sha256 = "{"0" * 64}"}}}}]'
    text = """
        lock-version = "1.0"
        created-by = "a"
        requires-python = ">=3.11"
        dependency-groups = ["dev", "docs"]
        [[packages]]
        name = "b"
        vcs = {type = "git", url = "https://git.example/b", commit-id = "abc"}
        [[packages]]
        name = "c"
        directory = {path = "lib", editable = true}
    """
    for group in ("dev", "docs"):
        text += f'[[packages]]\nname = "{group}"\nversion = "1"\nmarker = "\'{group}\' in dependency_groups"\n'
        text += f'index = "https://a.example/simple"\n{wheels.replace("NAME", group)}\n'
    request = read("pylock.toml", text, "dev")
    assert request.requirements[:2] == ("b @ git+https://git.example/b@abc", f"-e {(tmp_path / 'lib').as_uri()}")
    named = map(parse_named, request.requirements[2:])
    assert [each.name for each in named if applies(each, "linux-x86_64", "3.11")] == ["dev"]
    assert (request.sources.locations, request.python_range) == (("https://a.example/simple",), ">=3.11")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("pyproject.toml", "[project\n", "not valid TOML"),
        ("pyproject.toml", '[project]\ndependencies = "six"', "project.dependencies"),
        ("pyproject.toml", '[project]\ndynamic = ["dependencies"]', "only when the project is built"),
        ("pyproject.toml", '[project]\nrequires-python = "new"', "not a range of Pythons"),
        ("pyproject.toml", '[tool.poetry.dependencies]\nsix = "newest"', "not a version constraint"),
        ("Pipfile", "[packages]\nsix = 1", "Expected"),
        ("Pipfile", '[packages]\nsix = "\\n-e ."', "not a requirement"),
        ("environment.yml", "a: [", "not valid YAML"),
        ("environment.yml", "name: x", "dependencies"),
        ("environment.yml", "dependencies: ['six = = one two']", "not a conda package"),
        ("poetry.lock", "", "does not read poetry.lock"),
        ("r.txt", "Package    Version\n------- -------\nsix  1.0", "output of `pip list`"),
        ("r.txt", "# platform: linux-64\n@EXPLICIT\nhttps://a.example/six.conda", "`conda list --explicit`"),
        (
            "r.txt",
            "# packages in environment at /a:\n#\n# Name  Version  Build  Channel\nsix  1.16.0  py_0",
            "`conda list`",
        ),
        ("pyproject.toml", '[tool.uv]\nresolution = "lowest"', "cannot follow `tool.uv.resolution`"),
        ("pyproject.toml", '[[tool.uv.dependency-metadata]]\nname = "a"', "`tool.uv.dependency-metadata`"),
        ("pyproject.toml", '[tool.uv.sources]\na = {index = "corp"}', "names the index `corp`"),
        ("pyproject.toml", '[tool.uv.sources]\na = {hg = "https://a.example"}', "unknown field `hg`"),
        ("pyproject.toml", '[tool.poetry.dependencies]\na = {source = "corp"}', "names the source `corp`"),
        ("pyproject.toml", '[[tool.pdm.source]]\nname = "corp"', "`tool.pdm.source`"),
        ("pixi.toml", '[dependencies]\nsix = "*"', "has neither"),
        ("pylock.toml", 'lock-version = "2.0"\ncreated-by = "a"\npackages = []', "not a valid pylock.toml"),
        ("Pipfile", '[packages]\na = {svn = "https://a.example"}', "unknown field `svn`"),
        ("environment.yml", "dependencies: [corp::mylib]", "cannot follow `corp::mylib`"),
        ("environment.yml", "dependencies:\n" + "  - a\n" * 200_000, "larger than 1 MiB"),
        ("pyproject.toml", "[project]\ndependencies = [" + '"a",' * 20_000 + "]", "20,000 requirements"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_names_the_cause(read, name, text, cause):
    with pytest.raises(BadInput, match=cause):
        read(name, text)


def test_a_freeze_from_another_system_keeps_its_own_packages_there(tmp_path):
    (tmp_path / "r.txt").write_text("pywin32==225\ntensorflow-metal\ncolorama\n")
    wanted = RequirementList()
    wanted.add_file(tmp_path / "r.txt")
    lines = map(parse_named, wanted.as_request().requirements)
    assert [each.name for each in lines if applies(each, "windows-x86_64", "3.10")] == ["pywin32", "colorama"]
