"""Matrices on disk: their Zarr format, their fingerprints, and products that read them in parts."""

from tenskern._storage._disk import claimed, ensure_disk
from tenskern._storage._fingerprint import INCIDENTAL, fingerprint, is_array, significant
from tenskern._storage._products import TiledCholesky, strip_products, tile_side, working_bytes
from tenskern._storage._zarr import (
    DTYPES,
    FORMAT_VERSION,
    Folder,
    Grid,
    Index,
    Location,
    Record,
    draft_of,
    located,
    read_metadata,
    write_metadata,
)

__all__ = [
    "DTYPES",
    "FORMAT_VERSION",
    "INCIDENTAL",
    "Folder",
    "Grid",
    "Index",
    "Location",
    "Record",
    "TiledCholesky",
    "claimed",
    "draft_of",
    "ensure_disk",
    "fingerprint",
    "is_array",
    "located",
    "read_metadata",
    "significant",
    "strip_products",
    "tile_side",
    "working_bytes",
    "write_metadata",
]
