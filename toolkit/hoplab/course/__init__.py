"""The labs' exercises: checking them in a notebook, and grading a folder of submissions."""

from hoplab.course.counting import traffic
from hoplab.course.worksheet import Worksheet

__all__ = ["Worksheet", "traffic"]
