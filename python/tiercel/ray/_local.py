from __future__ import annotations

import contextlib
import os
import site
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tiercel._errors import invalid
from tiercel.ray._application import require_ray
from tiercel.ray._loopback import own_listeners, require_loopback


@contextlib.contextmanager
def local_ray(**options: Any) -> Iterator[None]:
    """A Ray of this process's own that listens on loopback and contacts no other host. It changes the environment."""
    require_ray()
    if "ray" in sys.modules:
        raise invalid("Ray has been imported already, so it can no longer be kept on loopback")
    with tempfile.TemporaryDirectory(prefix="tiercel-ray-") as home:
        # Even with its statistics off, Ray probes the clouds' metadata addresses unless it finds this file.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        os.environ.setdefault("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))
        # On a busy machine Serve would otherwise restart its proxy before that has finished its imports.
        os.environ.setdefault("RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S", "60")
        os.environ.update(
            HOME=home,
            PYTHONUSERBASE=site.getuserbase(),
            RAY_USAGE_STATS_ENABLED="0",
            # On any system, this is what makes Ray take loopback for the node's address.
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        )
        import ray  # noqa: PLC0415

        before = set(own_listeners(with_children=True))
        ray.init(address="local", include_dashboard=False, **options)
        try:
            require_loopback(set(own_listeners(with_children=True)) - before)
            yield
        finally:
            ray.shutdown()
