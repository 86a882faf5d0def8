"""What is stored: plain data, model files, digests, locks, Zarr matrices, and their migrations."""

from tenskern._store._disk import claimed, ensure_disk
from tenskern._store._files import atomic_file
from tenskern._store._fingerprint import (
    INCIDENTAL,
    array_digest,
    fingerprint,
    is_array,
    significant,
)
from tenskern._store._migrations import (
    VERSIONS,
    State,
    check_version,
    migrate,
    options_of_unrecorded_layer,
)
from tenskern._store._model_file import blaming, is_model_file, read_model, write_model
from tenskern._store._moved import serve_moved_names
from tenskern._store._plain import (
    VERSION_KEY,
    Versioned,
    as_json,
    class_names,
    converted,
    from_plain,
    record,
    to_plain,
)
from tenskern._store._products import TiledCholesky, strip_products, tile_side, working_bytes
from tenskern._store._zarr import (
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

serve_moved_names()

__all__ = [
    "DTYPES",
    "FORMAT_VERSION",
    "INCIDENTAL",
    "VERSIONS",
    "VERSION_KEY",
    "Folder",
    "Grid",
    "Index",
    "Location",
    "Record",
    "State",
    "TiledCholesky",
    "Versioned",
    "array_digest",
    "as_json",
    "atomic_file",
    "blaming",
    "check_version",
    "claimed",
    "class_names",
    "converted",
    "draft_of",
    "ensure_disk",
    "fingerprint",
    "from_plain",
    "is_array",
    "is_model_file",
    "located",
    "migrate",
    "options_of_unrecorded_layer",
    "read_metadata",
    "read_model",
    "record",
    "significant",
    "strip_products",
    "tile_side",
    "to_plain",
    "working_bytes",
    "write_metadata",
    "write_model",
]
