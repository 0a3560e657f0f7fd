"""Reads what a project's folder says about the environment that it needs. It runs none of the folder's code."""
