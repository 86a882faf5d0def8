"""Fast paths: the results of the operators' formulas, sooner. Importing this registers them.

A formula tries its paths in the order of their registration, so the compiled ones come first.
"""

from importlib import import_module

for _name in (
    "_compiled",
    "_spectral",
    "_moments",
    "_factors",
    "_tepn",
    "_one_pass",
    "_measures",
    "_small",
    "_dck",
):
    import_module(f"{__name__}.{_name}")
