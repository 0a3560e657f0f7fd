"""How a stage says what it is doing, without printing."""


class Progress:
    """Discards everything. The command line passes a subclass that draws."""

    is_live = False  # whether it redraws the screen, and so wants frequent updates

    def step(self, text: str) -> None:
        """A new step of the work has begun."""

    def detail(self, text: str) -> None:
        """News within the current step. May be called from another thread."""

    def download(self, received: int, total: int) -> None:
        """The bytes of the current step's downloads. The total may grow. May be called from another thread."""

    def warn(self, text: str) -> None:
        """Something that the user should still see afterwards."""
