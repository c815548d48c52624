"""Fourier transforms of any length, as in the array API standard. They work in float32."""

from .frequencies import *
from .transforms import *
