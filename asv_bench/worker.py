"""A process that answers calls, and may crash or hang without taking its caller along."""

import multiprocessing
import pkgutil
import sys
import traceback

from asv_bench.benchmarks import Skip


class WorkerError(Exception):
    """A call raised an error, ended the process, or ran out of time."""


class Worker:
    """Runs functions in one process of its own, which is started anew only if it dies.

    That process imports tenskern from the folder `checkout`, if one is given.
    """

    def __init__(self, checkout=None):
        self.checkout, self.process = checkout, None

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.stop()

    def call(self, function, *arguments, seconds=None):
        """The result of the function named "module:name", within so many seconds.

        A `Skip` passes through; any other failure becomes a `WorkerError`.
        """
        if self.process is None:
            context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
            self.pipe, far = context.Pipe()
            self.process = context.Process(target=_serve, args=(far, self.checkout))
            self.process.start()
            far.close()
        try:
            self.pipe.send((function, arguments))
            if not self.pipe.poll(seconds):
                self.stop()
                raise WorkerError(f"stopped after {seconds:.0f} seconds")
            answer = self.pipe.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            code, self.process = self.process.exitcode, None
            raise WorkerError(f"the process died with exit code {code}") from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def stop(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.process = None


def _serve(pipe, checkout):
    if checkout is not None:  # for tenskern alone: the benchmarks stay this tree's
        sys.path.insert(0, str(checkout))
        pkgutil.resolve_name("tenskern")
        sys.path.pop(0)
    while True:
        function, arguments = pipe.recv()
        try:
            pipe.send(pkgutil.resolve_name(function)(*arguments))
        except Skip as skip:
            pipe.send(skip)
        except Exception:
            pipe.send(WorkerError(traceback.format_exc().strip()))
