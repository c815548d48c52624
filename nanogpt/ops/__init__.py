"""Functions on tensors, named as in the Python array API standard."""

from . import subscripts as subscripts
from .contraction import *
from .creation import *
from .elementwise import *
from .indexing import *
from .manipulation import *
from .padding import *
from .products import *
from .reductions import *
from .running import *
from .sets import *
from .sorting import *
from .types import *
