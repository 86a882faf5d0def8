"""The names of the functions that JAX compiles."""

from contextlib import contextmanager


@contextmanager
def compilations(jax):
    events = []

    def listen(event, *_, fun_name="", **__):
        events.extend([fun_name] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)
