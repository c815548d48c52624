"""Functions on tensors, named as in the Python array API standard."""

from .creation import *
from .elementwise import *
from .manipulation import *
from .products import *
from .reductions import *
