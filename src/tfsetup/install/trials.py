"""Tries the project's code in each verified candidate, asks for a better one where it fails, and keeps the best."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from tfsetup.choose import cure
from tfsetup.choose.choice import Choice
from tfsetup.choose.chooser import Chooser
from tfsetup.environment.venv import Venv
from tfsetup.install.verification import Verdict
from tfsetup.model.base import map_strings, minor_of
from tfsetup.model.machine import Machine
from tfsetup.model.progress import Progress
from tfsetup.model.proof import Miss, Remedy, Trial
from tfsetup.model.requirement import KERAS_BUILDS
from tfsetup.scan.known_packages import package_for

# Reads a failure's output, while the venv that it failed in is still there.
FindRemedy = Callable[[str, Venv, Machine], Remedy | None]

_MOST_TRIALS = 5


@dataclass
class Trials:
    chooser: Chooser
    find_remedy: FindRemedy | None
    progress: Progress
    done: list[Trial] = field(default_factory=list)
    kept: Trial | None = None  # that of the best candidate
    _tried: list[Choice] = field(default_factory=list)
    _best: Choice | None = None
    _is_over: bool = False

    def following(self, choice: Choice, venv: Venv, verdict: Verdict) -> Choice | None:
        """The next candidate to stage. None if this one is to be committed."""
        if self._is_over:
            return None
        if verdict.state == "failed":
            return self._end_with_best() if self._best else self._without_inferred(verdict)
        trial = self._try(choice, venv, verdict)
        if trial is None:
            return None
        self.done.append(trial)
        self._tried.append(choice)
        if self._is_better(trial, choice):
            self.kept, self._best = trial, choice
        may_go_on = self.chooser.inputs.options.retry and len(self.done) < _MOST_TRIALS
        if may_go_on and (cured := self._cured(choice, trial, venv)):
            return cured
        return None if self._best is choice else self._end_with_best()

    def _end_with_best(self) -> Choice | None:
        self._is_over = True
        self.progress.warn("That was no better. Going back to the best try.")
        return self._best

    def _without_inferred(self, verdict: Verdict) -> Choice | None:
        """A package that nobody has asked for must not fail the install."""
        checks = verdict.report.checks if verdict.report else ()
        fails_on_cpu = any(check.failed and not check.device.startswith("GPU") for check in checks)
        choice = cure.without_inferred(self.chooser) if fails_on_cpu and self.chooser.inputs.options.retry else None
        if choice:
            self.progress.warn("The verification failed. Trying without the packages that only the code asks for.")
        return choice

    def _try(self, choice: Choice, venv: Venv, verdict: Verdict) -> Trial | None:
        options, folder = choice.inputs.options, choice.inputs.folder
        needs = folder.needs if folder and verdict.report else None  # a venv that has passed before is not tried again
        if not (options.check or (needs and needs.modules)):
            return None
        from tfsetup.verify.project import find_misses, run_check

        misses: tuple[Miss, ...] = ()
        if folder and needs and needs.modules:
            self.progress.step("Trying the code's imports")
            modules, names = (needs.outside(folder.absent, dotted) for dotted in (needs.modules, needs.names))
            misses = find_misses(venv, modules, names, self.progress)
        check = None
        if options.check:
            self.progress.step(f"Running {options.check}")
            check = run_check(venv, options.check, options.folder or Path.cwd(), self.progress)
        final = choice.state.venv or venv  # errors name the stage's files, which are about to move there
        trial = Trial(choice.plan.tensorflow, choice.plan.python, misses, check)
        return map_strings(trial, lambda text: text.replace(str(venv.root), str(final.root)))

    def _is_better(self, trial: Trial, choice: Choice) -> bool:
        best = self.kept
        if best is None or (trial.check and trial.check.ok):
            return True
        if trial.check and best.check:
            # Only a check that passes is worth the release of a venv that exists.
            keeps_release = choice.state.installed_release is None or trial.tensorflow == best.tensorflow
            return keeps_release and trial.check.error != best.check.error and len(trial.misses) <= len(best.misses)
        return len(trial.misses) < len(best.misses)

    def _cured(self, choice: Choice, trial: Trial, venv: Venv) -> Choice | None:
        if trial.check:
            errors = [] if trial.check.ok else [(trial.check.error, trial.check.output)]
        else:
            errors = [(miss.error, miss.error) for miss in trial.misses]
        for error, output in errors:
            remedy = self.find_remedy(output, venv, choice.inputs.machine) if self.find_remedy else None
            if remedy and (cured := cure.with_remedy(self.chooser, choice, remedy, is_for_check=bool(trial.check))):
                self.progress.warn(f"Try {len(self.done)}: {error}\n{remedy.why}. Trying {_news(choice, cured)}.")
                return cured
            if remedy and remedy.packages and (managed := choice.inputs.options.managed):
                self.progress.warn(f"{remedy.why}.\n{managed.command('To add it', 'add', *remedy.packages).text()}")
        return None if trial.check and trial.check.ok else self._from_another_day(choice, trial)

    def _from_another_day(self, choice: Choice, trial: Trial) -> Choice | None:
        installed = choice.lock.versions.keys() - KERAS_BUILDS if choice.lock else set()
        known = ((package_for(miss.name), miss) for miss in trial.misses)
        misses = {package.name: miss for package, miss in known if package and package.name in installed}
        cured = cure.with_other_day(self.chooser, misses, self._tried) if misses else None
        if cured:
            error = next(iter(misses.values())).error
            self.progress.warn(f"Try {len(self.done)}: {error}\nTrying another version of {', '.join(misses)}.")
        return cured


def _news(before: Choice, after: Choice) -> str:
    if minor_of(after.plan.tensorflow) != minor_of(before.plan.tensorflow):
        return f"TensorFlow {after.plan.tensorflow}"
    added = [line for line in after.plan.requirements if line not in before.plan.requirements]
    return f"again with {', '.join(added) or 'Keras 2'}"
