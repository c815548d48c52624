"""Linear algebra on matrices in the last two axes, named as in the array API standard."""

from ..ops import matmul as matmul
from ..ops import matrix_transpose as matrix_transpose
from ..ops import tensordot as tensordot
from ..ops import tril as tril
from ..ops import triu as triu
from ..ops import vecdot as vecdot
from .householder import *
from .matrices import *
from .norms import *
