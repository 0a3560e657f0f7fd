"""tfsetup gets TensorFlow working on a machine, and proves it.

The public interface is the command line. `__version__` is the only public Python name.
"""

__version__ = "0.3.0"
__all__ = ["__version__"]
