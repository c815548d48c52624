"""Several processes that share work over MPI, each with a device of its own."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .device import devices
from .extras import require

_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")  # MPICH and Slurm; Open MPI


class Ranks:
    """The processes of an mpi4py communicator, or with None just this one."""

    def __init__(self, communicator: Any = None) -> None:
        self.communicator = communicator
        self.rank: int = communicator.Get_rank() if communicator else 0
        self.size: int = communicator.Get_size() if communicator else 1

    @classmethod
    def launched(cls) -> Ranks:
        """All the processes that mpirun started together with this one."""
        if all(os.environ.get(name, "1") == "1" for name in _SIZE_VARIABLES):
            return cls()
        return cls(require("mpi4py.MPI", "mpi").COMM_WORLD)

    def choose_device(self, device: str | None) -> str | None:
        """Gives the ranks of one machine different GPUs, or shares its cores among them."""
        if self.size == 1:
            return device
        local = self.communicator.Split_type(require("mpi4py.MPI", "mpi").COMM_TYPE_SHARED)
        index, count = local.Get_rank(), local.Get_size()
        local.Free()
        os.environ.setdefault("NANOGPT_THREADS", str(max((os.cpu_count() or 1) // count, 1)))
        if (device or os.environ.get("NANOGPT_DEVICE") or "vulkan") != "vulkan":
            return device
        found = devices()
        gpus = [d for d in found if d.kind == "discrete"]
        gpus = gpus or [d for d in found if d.kind == "integrated"]
        return gpus[index % len(gpus)].id if gpus else device

    def from_first[T](self, value: T) -> T:
        """Rank 0's value."""
        agreed: T = self.communicator.bcast(value) if self.size > 1 else value
        return agreed

    def total(self, value: float) -> float:
        return float(self.communicator.allreduce(value)) if self.size > 1 else value

    def add_up(self, array: NDArray[np.float32]) -> None:
        """Replaces the array by its sum over the ranks."""
        self.communicator.Allreduce(require("mpi4py.MPI", "mpi").IN_PLACE, array)

    def abort(self, status: int) -> None:
        """Ends the other ranks too, which would otherwise wait for this one for ever."""
        if self.size > 1:
            self.communicator.Abort(status)
