"""Named tensors as a column type in SQL."""

from tensql._frame import Frame
from tensql._native import Error, __version__
from tensql._session import Session
from tensql._yaml import load_yaml

__all__ = ["Error", "Frame", "Session", "__version__", "load_yaml"]
