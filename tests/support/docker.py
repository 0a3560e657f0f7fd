"""Carries out a Dockerfile's steps in a Debian root, as a builder would. It knows only what tfsetup writes."""

import re
import shlex
import shutil
import string

from pathspec import PathSpec

from support.debian import PATH


def instructions(text):
    lines = re.sub(r"(?m)^#.*\n", "", text).replace("\\\n", "").splitlines()
    return [tuple(line.split(" ", 1)) for line in lines if line]


class Build:
    def __init__(self, debian, context):
        self.debian, self.context = debian, context
        self.env, self.user, self.folder = {"PATH": PATH}, "root", "/"
        ignore_file = context / ".dockerignore"
        patterns = ignore_file.read_text().splitlines() if ignore_file.exists() else []
        # Docker's patterns start at the top, as git's do with a slash in front.
        self._ignored = PathSpec.from_lines("gitignore", [re.sub(r"^!?", r"\g<0>/", line) for line in patterns])

    def carry_out(self, text):
        for instruction, argument in instructions(text):
            if instruction == "ENV":
                pairs = (word.split("=", 1) for word in shlex.split(argument))
                self.env |= {name: string.Template(value).substitute(self.env) for name, value in pairs}
            elif instruction == "USER":
                self.user = self.debian.run("id", "--user", "--name", argument).stdout.strip()
            elif instruction == "WORKDIR":
                self.folder = argument
                (self.debian / argument).mkdir(exist_ok=True)
            elif instruction not in ("FROM", "CMD"):
                {"RUN": self.run, "COPY": self.copy}[instruction](argument)
        return self

    def run(self, script, **options):
        variables = [f"{name}={value}" for name, value in self.env.items()]
        shell = ["sh", "-c", f"cd {shlex.quote(self.folder)} && {{ {script}\n}}"]
        return self.debian.run("runuser", "-u", self.user, "--", "env", *variables, *shell, **options)

    def copy(self, argument):
        *sources, target = (word for word in shlex.split(argument) if not word.startswith("--chown="))
        folder = self.debian / (target if target.startswith("/") else f"{self.folder}/{target}")
        folder.mkdir(parents=True, exist_ok=True)
        for source in (self.context / name for name in sources):
            start = source if source.is_dir() else source.parent
            paths = source.rglob("*") if source.is_dir() else [source]
            files = [path for path in paths if not (path.is_dir() or self._is_ignored(path))]
            assert files, f"COPY finds no {source}"
            for path in files:
                (folder / path.relative_to(start)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, folder / path.relative_to(start))
        if "--chown=" in argument:
            self.debian.run("chown", "-R", self.user, f"/{folder.relative_to(self.debian / '')}")

    def _is_ignored(self, path):
        return self._ignored.match_file(path.relative_to(self.context))
