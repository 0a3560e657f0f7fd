"""The only place that picks a release, a Python, a stack and the packages. Start at chooser.py."""
