"""First values that are given as an array. Those of a loaded model are held once, by the net or else by a workspace."""

import threading
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from tazza.ir.types import Array, Shape

Recover = Callable[[Array], Array]  # from a workspace's tensor, which may be packed, to the values in their own shape

_moving = threading.Lock()  # values are not read from a tensor that its workspace is about to change


class Given:
    """Start with these values.

    If it `can_move`, it drops its array once a workspace has the same values, and reads them there. That workspace
    moves them out again before it changes them.
    """

    def __init__(self, values: ArrayLike) -> None:
        self.can_move = False
        self._own: ArrayLike = values
        self._place: tuple[Array, Recover] | None = None

    def __call__(self, shape: Shape, rng: np.random.Generator) -> ArrayLike:
        return self.values

    @property
    def values(self) -> ArrayLike:
        """Never memory that a workspace can change."""
        with _moving:
            if self._place is None:
                return self._own
            tensor, recover = self._place
            array = recover(tensor)
            return array.copy() if np.may_share_memory(array, tensor) else array

    def contradicts(self, other: object) -> bool:
        if not isinstance(other, Given) or other is self:
            return False
        own, theirs = np.broadcast_arrays(self.values, other.values)
        differs = own != theirs  # `array_equal` would copy both to compare them with NaNs
        return not (np.isnan(own[differs]) & np.isnan(theirs[differs])).all()

    def move_into(self, tensor: Array, recover: Recover) -> None:
        """From now on, read the values from a tensor that holds them."""
        with _moving:
            self._own, self._place = 0, (tensor, recover)

    def move_out_of(self, tensor: Array) -> None:
        """Take a copy of the values, if they are read from this tensor."""
        with _moving:
            if self._place and self._place[0] is tensor:
                self._own, self._place = self._place[1](tensor).copy(), None
