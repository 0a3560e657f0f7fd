"""Finds the versions at the edges of what a recipe and the wheels allow."""

from recipe_tools import Unfit
from recipe_tools.cuda import PLATFORM
from recipe_tools.pins import Strategy, compile_with_uv, every_pin
from recipe_tools.steps import EDGE_PACKAGES, EDGES, Step, python_of
from recipe_tools.wheels import Target
from tfsetup.model.requirement import satisfies
from tfsetup.recipes.schema import Recipe


def edge_pins(recipe: Recipe, step: Step) -> list[str]:
    """Each package in turn goes as far as it can beside those before it. NumPy is the first."""
    edge = EDGES[step.subject]
    target = Target(PLATFORM, python_of(recipe, step))
    installed = every_pin(recipe, PLATFORM, target.python)
    pins: list[str] = []
    for name in EDGE_PACKAGES:
        if name in installed:
            strategy = edge.numpy if name == "numpy" else edge.others
            pins.append(f"{name}=={_furthest(recipe, target, name, pins, strategy)}")
    return pins


def _furthest(recipe: Recipe, target: Target, name: str, pins: list[str], strategy: Strategy) -> str:
    """uv may stop short, to keep another package new, so it is asked to go further until it cannot."""
    limits = [limit.package + limit.versions for limit in recipe.limits]
    chosen = dict(pin.split("==") for pin in pins)
    for add_on in recipe.add_ons:
        if add_on.package in chosen and satisfies(chosen[add_on.package], add_on.versions):
            limits += [package + versions for package, versions in add_on.needs.items()]
    beyond = ">" if strategy == "highest" else "<"

    def resolve(wanted: str) -> str:
        requirements = [f"tensorflow=={recipe.version}", *pins, wanted]
        return compile_with_uv(target, requirements, limits, strategy=strategy).versions[name]

    version = resolve(name)
    while True:
        try:
            version = resolve(name + beyond + version)
        except Unfit as error:
            if "No solution found" not in str(error):
                raise
            return version
