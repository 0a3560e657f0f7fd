"""Asks the chooser for the release of a project's lock, which has to do for a whole team."""

import contextlib
from collections.abc import Iterator

from msgspec.structs import replace

from tfsetup.accelerators.cuda.fit import served_by
from tfsetup.choose.choice import Choice, plan_choice
from tfsetup.choose.chooser import Chooser
from tfsetup.choose.inputs import Inputs
from tfsetup.choose.resolver import Resolver
from tfsetup.model.base import minor_of, numbers
from tfsetup.model.errors import NothingFits, TfsetupError
from tfsetup.model.plan import Rejection
from tfsetup.model.requirement import in_short
from tfsetup.recipes.gpus import gpu_table
from tfsetup.recipes.schema import Recipes


def cannot_lock(platform: str, error: TfsetupError) -> TfsetupError:
    """The resolver's own advice names options of `install`."""
    fix = "Loosen a requirement, give it a marker for the platforms that it suits, or change `tf` or `python`."
    return NothingFits(error.code, f"the project cannot be locked for {platform}\n{error.message}", fix)


class Releases:
    def __init__(self, inputs: Inputs, resolver: Resolver) -> None:
        self._inputs, self._resolver = inputs, resolver
        self._rejections: tuple[Rejection, ...] = ()

    def reject(self, rejection: Rejection) -> None:
        self._rejections += (rejection,)

    def best_first(self, kept: str | None) -> Iterator[Choice]:
        """The caller rejects each that will not do. It raises if there is none at all."""
        if kept:
            request = self._inputs.options.request
            same = replace(request, tensorflow=",".join(filter(None, (request.tensorflow, f"=={kept}"))))
            with contextlib.suppress(NothingFits):  # the project now asks for another
                yield _qualified(plan_choice(self._inputs.with_request(same)))
        while True:
            try:
                # Usually the release before is taken for its GPUs, and the newest then need not be resolved.
                planned = _qualified(plan_choice(self._inputs, self._rejections))
                yield from self._for_more_gpus(planned)
                choice = self._choose(self._rejections)
            except NothingFits as refusal:
                if self._rejections:
                    return
                raise cannot_lock(self._inputs.machine.platform, refusal) from None
            if self._is_rejected(choice):
                return
            if choice.warnings or choice.plan.tensorflow != planned.plan.tensorflow:
                yield from self._for_more_gpus(choice)
            yield choice

    def _is_rejected(self, choice: Choice) -> bool:
        return any(rejection.tensorflow == choice.plan.tensorflow for rejection in self._rejections)

    def _choose(self, rejections: tuple[Rejection, ...]) -> Choice:
        """Every variant is resolved later, so the index is asked now only if its answer can change the choice."""
        chooser = Chooser(self._inputs, self._resolver, rejections)
        planned = chooser.plan()
        return chooser.next() if planned.is_open else planned

    def _for_more_gpus(self, choice: Choice) -> Iterator[Choice]:
        """The release before, if it serves GPUs that this one does not, and the packages go with it as well."""
        if self._inputs.options.request.target == "cpu":
            return
        release = choice.plan.tensorflow

        def without_it(reason: str) -> tuple[Rejection, ...]:
            return (*choice.source.rejections, Rejection("gpu-not-supported", reason, release))

        with contextlib.suppress(NothingFits):
            older = plan_choice(self._inputs, without_it("")).plan.tensorflow
            if gained := gained_with(older, release, self._inputs.recipes):
                wider = self._choose(without_it(f"cannot use these GPUs: {name_gpus(gained)}"))
                is_that_one = minor_of(wider.plan.tensorflow) == minor_of(older)
                if is_that_one and wider.record().warnings == choice.record().warnings and not self._is_rejected(wider):
                    yield wider


def _qualified(choice: Choice) -> Choice:
    if not choice.plan.qualified:
        message = f"TensorFlow {choice.plan.tensorflow} has no recipe, so nothing says what other machines need"
        raise NothingFits("no-recipe", message, "Set `tf` to a release that `tfsetup recipes` lists.")
    return choice


_MODELS_PER_CAPABILITY = 2


def capabilities_of(release: str, recipes: Recipes) -> set[str]:
    builds = (build for recipe in recipes.of_minor(release) for build in recipe.builds)
    cudas = [build.cuda for build in builds if build.cuda]
    return {
        capability for cuda in cudas for stack in cuda.stacks for capability in served_by(cuda, stack, recipes.drivers)
    }


def gained_with(other: str, release: str, recipes: Recipes) -> list[str]:
    """Empty if `other` would lose any. GPUs that are older than all that `release` serves do not count."""
    own, others = capabilities_of(release, recipes), capabilities_of(other, recipes)
    oldest = min(map(numbers, own), default=None)
    if oldest is None or any(
        numbers(capability) > min(map(numbers, others), default=()) for capability in own - others
    ):
        return []
    return sorted((capability for capability in others - own if numbers(capability) > oldest), key=numbers)


def name_gpus(capabilities: list[str]) -> str:
    table = gpu_table().capabilities
    models = (model for capability in capabilities for model in table[capability].models[:_MODELS_PER_CAPABILITY])
    return in_short(model for model in models if not model.startswith("Jetson"))  # those need NVIDIA's own build


def unserved_gpus(release: str, recipes: Recipes) -> str | None:
    """A sentence that names them, and the release that serves the most of them."""
    gains = {recipe.minor: gained_with(recipe.minor, release, recipes) for recipe in recipes.releases}
    best = max(gains, key=lambda minor: len(gains[minor]))
    if not gains[best]:
        return None
    return (
        f"TensorFlow {minor_of(release)} cannot use these GPUs: {name_gpus(gains[best])}. {best} can; `tf` chooses it."
    )
