"""What networks are made of, as functions with gradients."""

from .activations import *
from .attending import *
from .convolution import *
from .layers import *
from .losses import *
from .pooling import *
