"""What is done with a venv after its install: `status`, `config`, `rollback`, `uninstall` and its Jupyter kernel."""
