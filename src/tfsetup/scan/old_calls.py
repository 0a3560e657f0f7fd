"""Calls that later releases refuse, although every name in them is still there."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from tfsetup.scan.statements import Statement

# PyTorch's optimizers have the same names, and take the parameters first.
_OPTIMIZER = r"\b(?:Adam|SGD|RMSprop|Adadelta|Adagrad|Adamax|Nadam)\( *(?:(?!params)\w+ *=[^(),]*, *)*"


class OldCall(NamedTuple):
    pattern: str
    last_release: str  # in which it does what it says
    is_ignored_later: bool = False  # by Keras 2, which only warns


OLD_CALLS = {
    "an optimizer's lr=": OldCall(_OPTIMIZER + "lr *=", "2.10", is_ignored_later=True),
    "an optimizer's decay=": OldCall(_OPTIMIZER + "decay *=", "2.10"),
    "fit_generator()": OldCall(r"\.(?:fit|predict|evaluate)_generator\(", "2.15"),
    "fit(workers=)": OldCall(r"\.fit\(.*\b(?:workers|use_multiprocessing) *=", "2.15"),
    "batch_input_shape=": OldCall(r"[(,] *batch_input_shape *=(?!=)", "2.15"),
    "ModelCheckpoint(period=)": OldCall(r"\bModelCheckpoint\(.*\bperiod *=", "2.15"),
    "predict_classes()": OldCall(r"(?<!self)\.predict_classes\(", "2.5"),
    "fit(nb_epoch=)": OldCall(r"\.fit(?:_generator)?\(.*\b(?:nb_epoch|samples_per_epoch) *=", "2.1"),
}
_ANY = re.compile("lr *=|decay|_generator|workers|multiprocessing|batch_input|period|predict_classes|_epoch")


def old_calls_in(statements: Iterable[Statement]) -> set[str]:
    texts = [text for _, keyword, text in statements if keyword != "def" and _ANY.search(text)]
    return {label for label, call in OLD_CALLS.items() if any(re.search(call.pattern, text) for text in texts)}
