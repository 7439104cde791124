"""The example gateway behind an HTTP middleware, with no garbage collector to clean up after it."""

import gc

from gateway import app

gc.disable()


@app.middleware("http")
async def pass_on(request, call_next):
    return await call_next(request)
