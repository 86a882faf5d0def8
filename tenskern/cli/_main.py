"""The command line's arguments, its backend switch and its error messages."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import tenskern
from tenskern._arrays import BACKENDS, ops, using_backend
from tenskern._utils import printable
from tenskern.cli import _demo, _describe, _detect, _evaluate, _fit, _predict, _train
from tenskern.cli._output import check_output


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, by default the program's, and return its status.

    The status is 0, or 1 after an error, which is printed in one line, or 130 after an interrupt.
    Arguments that do not parse, ``--help`` and ``--version`` raise ``SystemExit``.

    Parameters
    ----------
    arguments
        The words after ``tenskern``, starting with the command's name.

    Examples
    --------
    >>> main(["evaluate", "utkinect", "no-such-folder"])
    1

    See Also
    --------
    tenskern.learn.ActionClassifier : The model of ``fit``, ``predict`` and ``detect``.
    tenskern.nn.train : What ``train`` runs.
    """
    options = _parser().parse_args(arguments)
    backend = "pytorch" if options.backend == "torch" else options.backend or "numpy"
    try:
        with using_backend(backend), warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = _show_warning
            if options.backend is not None:  # otherwise the command picks one
                ops.find_device(options.device)
            check_output(options)
            options.run(options)
    except (ImportError, MemoryError, OSError, ValueError) as error:
        print(f"tenskern: error: {printable(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _show_warning(message: Warning | str, *details: object, **more: object) -> None:
    print(f"tenskern: warning: {printable(message)}", file=sys.stderr)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))


def _parser() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument(
        "--backend",
        choices=[*BACKENDS, "torch"],
        default="numpy",
        metavar="{" + ",".join(BACKENDS) + "}",
        help="the array library (default: numpy)",
    )
    common.add_argument("--device", help="cpu, cuda or cuda:N (default: the backend's own)")

    parser = _Parser(prog="tenskern", description="Tensor kernels on NumPy, PyTorch, JAX or CuPy.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {tenskern.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (_demo, _describe, _evaluate, _fit, _train, _predict, _detect):
        command.register(commands, common)
    return parser
