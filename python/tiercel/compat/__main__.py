from __future__ import annotations

import argparse
import runpy
import sys
from pathlib import Path

from tiercel.compat import VERSIONS, install


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("python -m tiercel.compat", description="Runs a TensorRT script on Tiercel.")
    parser.add_argument("--tensorrt", type=int, choices=VERSIONS, default=10, help="the release to pose as (10)")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="SCRIPT.py [ARGUMENT ...]")
    options = parser.parse_args(arguments)
    if not options.command:
        parser.error("name a script")
    if not Path(script := options.command[0]).is_file():
        parser.error(f"there is no script '{script}'")
    install(options.tensorrt)
    sys.argv = options.command
    sys.path.insert(0, str(Path(script).resolve().parent))
    runpy.run_path(script, run_name="__main__")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
