"""pytest loads this file even for `--benchmark-only`, which must work without the test tools."""

import contextlib

with contextlib.suppress(ModuleNotFoundError):
    from hypothesis import HealthCheck, settings

    # No test may depend on the clock.
    settings.register_profile("untimed", deadline=None, suppress_health_check=[HealthCheck.too_slow])
    settings.load_profile("untimed")
