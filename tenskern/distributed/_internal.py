"""What the packages above this one use of it, beyond its public names."""

from tenskern._store import located
from tenskern.distributed._descriptors import lazy_rows, settings_of
from tenskern.distributed._folder import check_target
from tenskern.distributed._items import Items
from tenskern.distributed._task import Placement
from tenskern.distributed._tensors import opened

__all__ = ["Items", "Placement", "check_target", "lazy_rows", "located", "opened", "settings_of"]
