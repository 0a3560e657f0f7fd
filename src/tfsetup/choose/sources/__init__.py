"""The places that a choice gets its packages from. base.py has the questions that each one answers."""
