"""What is read from scripts and notebooks."""

import json
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfsetup.scan.folder import read_folder


@pytest.fixture
def script(tmp_path):
    def script(code, name="main.py", beside=()):
        for file, content in {**dict.fromkeys(beside, ""), name: code}.items():
            (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / file).write_bytes(content if isinstance(content, bytes) else content.encode())
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            return next((found for found in read_folder(tmp_path).scripts if found.file == name), None)

    return script


def notebook(*cells, **metadata):
    return json.dumps({"cells": [{"cell_type": "code", "source": cell} for cell in cells], "metadata": metadata})


@pytest.mark.parametrize(
    ("code", "imports"),
    [
        ("import os, cv2 as c, sklearn.metrics; from PIL import (\n  Image,  # a (\n)", "PIL cv2 sklearn.metrics"),
        ("from __future__ import division\nimport cPickle, imp, distutils.util, tomllib", ""),
        ("'''\nimport a\n'''\n# import b\nx = 'import c'\nimportance = 1", ""),
        ("def f():\n    import a\nif args.version == 2: import b", "a b"),
        ("from google.cloud import storage\nfrom a import *", "a google.cloud.storage"),
        ("try:\n  import a\nexcept ImportError:\n  import b\nelse:\n  import c\nimport d", "d"),
        ("try: import a\nexcept: pass", ""),
        ("try:\n  import a\nexcept KeyboardInterrupt:\n  pass", "a"),
        ("try:\n  import a\nexcept ImportError:\n  sys.exit('install a')", "a"),
        ("try:\n  from a.old import x\nexcept ImportError:\n  from a.new import x", "a"),
        ("with contextlib.suppress(ImportError):\n  import a", ""),
        ("if TYPE_CHECKING:\n  import a\nif x:\n  import b", "b"),
        ("if sys.platform == 'win32':\n  if x:\n    import a\nelse:\n  import b", ""),
        ("if is_torch_available():\n  import torch", ""),
        ("x = foo(1,\nimport a\ns = 'open\nimport b", "a b"),
        ("x = " + "(" * 5000 + ")" * 5000 + "\nimport a", "a"),
        ("import a\n\0\0\nimport b\nimport é, c-d", "a b"),
    ],
    ids=lambda value: ascii(value[:40]),
)
def test_imports(script, code, imports):
    assert script(code).imports == tuple(imports.split())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252", "gbk", "shift_jis"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_however_a_script_is_saved(script, encoding, newline):
    code = f"import a{newline}# café 模型{newline}import b{newline}"
    assert script(code.encode(encoding, "ignore")).imports == ("a", "b")


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("import a.v1 as tf\ntf.Session().run(x.tf.y)", "a.v1 a.v1.Session"),
        ("import a.b\na.c.d(1)", "a.b a.c.d"),
        ("from a import layers as L\nK = L.backend\nK.sum(1)", "a.layers a.layers.backend a.layers.backend.sum"),
        ("import a as tf\ntf = tf.v1\ntf.log(1)", "a a.v1 a.v1.log"),
        ("import a\nif hasattr(a, 'x'):\n  a.x()\ntry:\n  a.y()\nexcept AttributeError:\n  a.z()", "a"),
        ("import a\nif a.__version__ > '2':\n  a = a.v1\na.log(1)", "a"),
        ("from a import L\ndef f(L):\n  L.append(1)\ndef g():\n  L = []\n  L.pop()\nL.Dense()", "a.L a.L.Dense"),
        ("from a import im\n[im.shape for im in x]\nim.load()\nfor im in x:\n  im.size", "a.im a.im.load"),
        ("import a\na.gfile = a.io.gfile\na.gfile.Open()", "a a.io.gfile"),
        ("import a\nprint 'sum', a.sum(1)", "a a.sum"),
    ],
)
def test_names(script, code, names):
    assert script(code).names == tuple(names.split())


PYTHON_2 = ["print 'a'", 'if x: print"a",', "print x, y", "print >>f, x", "exec code", "raise E, 'a'", "x = 0755"]
PYTHON_2 += ["try: f()\nexcept E, e: pass", "if a <> b: pass", "x = `y`", "x = 10L", "x = ur'a'", "def f((a, b)): pass"]
NOT_PYTHON_2 = ["print ('a')", "x.cuda(async=True)", "type X[T] = list[T]", "try: f()\nexcept A, B: pass", "x = 1e-05"]
NOT_PYTHON_2 += ["print the results here", "```python\nx = 1\n```", "x = '\\d' if 1else 2", "def f(:", "# print 'a'"]


@pytest.mark.parametrize("code", [*PYTHON_2, *NOT_PYTHON_2])
def test_only_python_2_is_python_2(script, code):
    assert script(code).is_python2 == (code in PYTHON_2)


@pytest.mark.parametrize(
    ("code", "files", "imports", "own"),
    [
        ("import helpers", "lib/deep/helpers.py", "", "lib/deep/helpers.py"),
        ("from pkg.a import b", "src/pkg/__init__.py src/pkg/a/b.py", "", "src/pkg/__init__.py src/pkg/a/b.py"),
        ("from . import a\nfrom ..b import c", "app/a.py b.py", "", "app/a.py b.py"),
        ("import yaml, keras", "pkg/utils/yaml.py models/keras.py", "keras yaml", ""),
        ("import yaml", "app/yaml.py", "", "app/yaml.py"),
        ("import tensorflow.data", "tensorflow/data.py", "tensorflow.data", ""),
        ("from yaml import check", "lib/yaml/check.py", "", "lib/yaml/check.py"),
        ("from yaml import load", "yaml/check.py", "yaml", ""),
        ("import fast", "app/fast.pyx", "", ""),
    ],
)
def test_own_modules(script, code, files, imports, own):
    found = script(code, "app/main.py", files.split())
    assert (found.imports, found.own_imports) == (tuple(imports.split()), tuple(own.split()))


def test_a_script_does_not_hide_the_package_that_it_is_named_after(script):
    assert script("import yaml", "pkg/yaml.py").imports == ("yaml",)


@pytest.mark.parametrize("name", ["setup.py", "docs/source/conf.py"])
def test_the_files_of_other_tools_are_not_scripts(script, name):
    assert script("import a", name) is None


def test_a_notebook(script):
    cells = ["%matplotlib inline\n!echo don't (\nimport a as tf", "%%bash\nimport b", ["%%time\n", "tf.log(1)"]]
    found = script(notebook(*cells), "a.ipynb")
    assert (found.imports, found.names, found.is_python2) == (("a",), ("a", "a.log"), False)
    assert script(notebook("import a", kernelspec={"language": "scala"}), "a.ipynb") is None
    old = {"worksheets": [{"cells": [{"cell_type": "code", "input": ["import a"]}, {"cell_type": "raw"}]}]}
    assert script(json.dumps(old), "a.ipynb").imports == ("a",)


def test_a_notebook_that_was_cut_off(script, tmp_path):
    assert script(notebook("import a", "import b")[:-25], "a.ipynb").imports == ("a",)
    assert read_folder(tmp_path).notes == ("Damaged, and read only in part: a.ipynb.",)


@pytest.mark.parametrize(
    "text", ["", "[1]", '{"cells": [1, {"cell_type": "code", "source": 2}]}', "[" * 10**5], ids=len
)
def test_what_is_not_a_notebook(script, text):
    assert script(text, "a.ipynb").imports == ()


@pytest.mark.parametrize(
    ("line", "lines"),
    [
        ("%pip install -qU a 'b[x]>=1' \\\n  c==2.*  # d", "a b[x]>=1 c==2.*"),
        ("!python -m pip install a > log && pip3 -q install b 2>&1 | tail", "a b"),
        ("!{sys.executable} -m pip install -r reqs --target here -e src a", "a"),
        ("! pip install git+https://a.example/b ./c d.whl $e {f} g==$v 'h @ https://a.example/h'", ""),
        ("!pip install a --extra-index-url=https://a.example", ""),
        ("!pip install -i https://a.example a", ""),
        ("!pip uninstall a\n# !pip install b\n!pip install 'c", ""),
        ("pip install a", "a"),
    ],
)
def test_pip_lines(script, line, lines):
    assert script(notebook(line), "a.ipynb").pip_lines == tuple(lines.split())


WORDS = "import from as try except else if def for in lambda print a b.c . * , = ( ) : ; ' ''' \\ # ! é \x1b \0"


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.sampled_from([*WORDS.split(), "\nimport ", "\n", "\n ", " ", " ", "\t"]), max_size=40))
def test_any_text_gives_only_plain_names(tmp_path_factory, words):
    folder = tmp_path_factory.mktemp("any")
    (folder / "main.py").write_text("".join(words), "utf-8")
    (found,) = read_folder(folder).scripts
    assert all(part.isidentifier() for name in (*found.imports, *found.names) for part in name.split("."))
