"""Choosing for a venv whose packages another tool owns. tfsetup picks only the stack, and checks the rest."""
