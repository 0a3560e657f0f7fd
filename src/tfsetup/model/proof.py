"""Whether a project's own code can run in a venv, and what may cure it if not."""

from tfsetup.model.base import Value


class Miss(Value, frozen=True):
    """A module that does not import, or a name that is not there."""

    name: str
    error: str  # one line, as in "ModuleNotFoundError: No module named 'cv2'"


class CheckRun(Value, frozen=True):
    """One run of the command of --check."""

    ok: bool
    error: str = ""  # the one line that says why it failed
    output: str = ""  # its end, as printable text


class Trial(Value, frozen=True):
    """How the code did in one candidate."""

    tensorflow: str
    python: str
    misses: tuple[Miss, ...] = ()
    check: CheckRun | None = None


class Remedy(Value, frozen=True):
    why: str  # as in "cv2 comes from opencv-python"
    packages: tuple[str, ...] = ()  # requirements to add
    releases: tuple[str, ...] = ()  # the minor releases that do not have the fault; empty if it is in no release
    keras_2: bool = False  # whether Keras 2 cures it on the releases that bring Keras 3
