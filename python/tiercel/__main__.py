"""Says where the package keeps what C and C++ programs are built against, or hands over to the `tiercel` command."""

import os
import sys
from pathlib import Path
from typing import NoReturn

from tiercel import _native

_FOLDERS = {
    "--cmake-dir": "lib/cmake/tiercel",
    "--pkgconfig-dir": "lib/pkgconfig",
    "--include-dir": "include",
    "--library-dir": "lib",
}


def main() -> NoReturn:
    programs = Path(_native.__file__).parent / "bin"
    if len(sys.argv) == 2 and sys.argv[1] in _FOLDERS:
        print(programs.resolve().parent / _FOLDERS[sys.argv[1]])
        sys.exit()
    os.environ.setdefault("TIERCEL_PYTHON", sys.executable)  # For plugins in Python.
    os.execv(programs / "tiercel", ["tiercel", *sys.argv[1:]])


if __name__ == "__main__":
    main()
