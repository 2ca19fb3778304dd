"""`tiercel page`: one local page on which to click an object, and follow it through a video."""

from tiercel.page._server import main

__all__ = ["main"]
