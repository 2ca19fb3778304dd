from __future__ import annotations

import argparse
import runpy
import sys
from pathlib import Path

from tiercel.compat import VERSIONS, install, install_onnxruntime


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "python -m tiercel.compat", description="Runs a script for TensorRT or ONNX Runtime on Tiercel."
    )
    parser.add_argument("--tensorrt", type=int, choices=VERSIONS, help="the release to pose as (10)")
    parser.add_argument(
        "--onnxruntime", action="store_true", help="stand in for ONNX Runtime; with --tensorrt, for both"
    )
    parser.add_argument("-m", nargs=argparse.REMAINDER, dest="module", help="run a module, with its arguments")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="SCRIPT.py [ARGUMENT ...]")
    options = parser.parse_args(arguments)
    sys.argv = (options.module or []) + options.command
    if not sys.argv:
        parser.error("name a script, or a module after -m")
    if not options.module and not Path(sys.argv[0]).is_file():
        parser.error(f"there is no script '{sys.argv[0]}'")
    if options.onnxruntime:
        install_onnxruntime()
    if options.tensorrt or not options.onnxruntime:
        install(options.tensorrt or 10)
    if options.module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.path.insert(0, str(Path(sys.argv[0]).resolve().parent))
        runpy.run_path(sys.argv[0], run_name="__main__")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
