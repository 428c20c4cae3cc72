"""A web app on localhost that suggests next places and takes in check-ins.

python examples/serve.py RUN
"""

import argparse
import threading
from typing import Any

import uvicorn
from fastapi import FastAPI, Request
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import JSONResponse

from lotnext_pyg import InputError, NextPOI
from lotnext_pyg.errors import reported


def create_app(run: str) -> FastAPI:
    app = FastAPI(title="Where next?")
    # Or a web page could reach people's histories through a name of its own that points to this machine.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    app.state.model = NextPOI.load(run)
    writing = threading.Lock()  # so that an older model never replaces a newer one

    @app.exception_handler(InputError)
    def refuse(request: Request, error: InputError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, status_code=422)

    @app.get("/next")
    def suggest(
        user: str, at: str | None = None, lat: float | None = None, lon: float | None = None, k: int = 10
    ) -> list[dict[str, Any]]:
        position = None if lat is None and lon is None else (lat, lon)
        return app.state.model.predict(users=[user], at=at, position=position, k=k).to_dicts()

    @app.post("/checkins", status_code=204)
    def take_in(checkins: list[dict[str, Any]]) -> None:
        """Each has a user, a poi and a time.

        The whole run is saved before the reply, so send them in batches.
        """
        with writing:
            with NextPOI.editing(run, device="auto") as model:
                if not model.run.keeps_history:
                    raise InputError("This run was saved without its history, and stores no check-ins")
                model.update(checkins)
            app.state.model = model

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="The folder of a saved run")
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()
    with reported():
        uvicorn.run(create_app(arguments.run), host="127.0.0.1", port=arguments.port)
