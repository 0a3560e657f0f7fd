"""Gives the best candidate, is told why it will not do, and gives the next. If none is left, it advises."""

import dataclasses

from tfsetup.choose.advice import change_for_conda, explain_failed_search
from tfsetup.choose.choice import Choice, plan_choice
from tfsetup.choose.first_plan import first_plan, with_any_release
from tfsetup.choose.inputs import Inputs
from tfsetup.choose.resolver import Resolver
from tfsetup.choose.search import Search
from tfsetup.model.errors import NothingFits
from tfsetup.model.plan import Backend, Rejection
from tfsetup.packages.conflict import ResolutionConflict
from tfsetup.packages.uv_failures import BuildFailed


class Chooser:
    def __init__(self, inputs: Inputs, resolver: Resolver, rejections: tuple[Rejection, ...] = ()) -> None:
        self.inputs = inputs
        self._resolver = resolver
        self._rejections = rejections
        self._backend: Backend | None = None  # set once a candidate has failed its verification

    def plan(self) -> Choice:
        """The candidate that `next` starts from, without asking the index. Raises NothingFits if there is none."""
        # A stack that has failed is no reason to leave the project's file.
        choice = (plan_choice if self._backend else first_plan)(self.inputs, self._rejections)
        self.inputs, plan = choice.inputs, choice.plan
        stack = plan.stack.name if plan.stack else None
        # --allow-unsupported can bring back one that has failed.
        has_failed = any(
            failure.tensorflow == plan.tensorflow and failure.stack in (stack, None)
            for failure in choice.source.failures
        )
        if has_failed or self._backend not in (None, plan.backend):  # the GPU is never given up for the CPU
            raise NothingFits("verification-failed", "every candidate for this device has failed its verification")
        return choice

    def next(self) -> Choice:
        """The best candidate that is not rejected and that resolves. Raises NothingFits if there is none."""
        choice = self.plan()
        if not choice.wants_newest_patch and choice.is_installed:
            return choice
        try:
            return self._search(choice) if choice.is_open else self._resolve(choice)
        except NothingFits as refusal:
            if refusal.code == "requirements-clash" and (change := change_for_conda(choice, self._resolver)):
                refusal.steps.insert(0, change)
            raise

    def reject(self, choice: Choice, rejection: Rejection) -> None:
        """What the search ruled out on its way to `choice` stays ruled out, so it is not resolved again."""
        if rejection.code == "no-python":
            # From now on only installed Pythons count, and the search has to start again with those.
            self.inputs = dataclasses.replace(self.inputs, missing_python="refuse")
            self._rejections = choice.source.failures
            return
        self._rejections = (*choice.source.rejections, rejection)
        if rejection.code == "verification-failed":
            self._backend = choice.plan.backend

    def try_with(self, inputs: Inputs, rejections: tuple[Rejection, ...] = ()) -> Choice | None:
        """The best candidate for other inputs. The chooser stays as it is, until it is told to `adopt` that."""
        lasting = tuple(each for each in self._rejections if each.code in ("verification-failed", "check-failed"))
        try:
            return Chooser(inputs, self._resolver, lasting + rejections).next()
        except (NothingFits, BuildFailed):
            return None

    def adopt(self, choice: Choice) -> Choice:
        self.inputs, self._rejections = choice.inputs, choice.source.rejections
        return choice

    def _search(self, first: Choice) -> Choice:
        search = Search(self._resolver)
        found = search.strictly(first)
        if first.inputs.folder:
            from tfsetup.choose.mend import mended

            # A line that nobody has vouched for is loosened sooner than compiled.
            if inputs := mended(first, found, search, self._resolver):
                self.inputs = inputs
                return self.next()
        if found := found or search.relaxed(first):
            return found
        if unbound := with_any_release(first.inputs):
            self.inputs = unbound
            return self.next()
        raise explain_failed_search(first, search)

    def _resolve(self, choice: Choice) -> Choice:
        try:
            return dataclasses.replace(choice, lock=self._resolver.lock(choice, strict=False))
        except ResolutionConflict as conflict:
            raise conflict.with_uv_output() from None
