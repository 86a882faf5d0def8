"""File formats. `_registry` lists them, and `_poses` settles what they have in common."""
