"""`functools.cached_property` without the lock that it has before Python 3.12.

That lock is shared by all instances, and takes longer than most of the analyses that it guards.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """A property that is computed on first use, and then stored on the instance."""

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            value = instance.__dict__[self.attrname] = self.func(instance)
            return value
