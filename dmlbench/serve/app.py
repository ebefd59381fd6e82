"""The HTTP interface."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, File, Form, Request, Response, UploadFile
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from dmlbench.errors import InputError
from dmlbench.serve import answers
from dmlbench.serve.library import Library
from dmlbench.serve.uploads import limit_size

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "[::1]")
_USAGE = "Send a multipart form with either a file as `image`, or a test image's number as `id`."
# The page loads nothing from elsewhere, and no other site may show its images.
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

Name = Annotated[str | None, Form()]


def create_app(library: Library, hosts: Sequence[str] = LOOPBACK_NAMES) -> FastAPI:
    """Answering only to `hosts` keeps out a web site that points its own name at this machine."""
    app = FastAPI(openapi_url=None)
    # One at a time: a model uses every core as it is, and only one upload is ever held decoded.
    worker = ThreadPoolExecutor(1)

    def in_turn(work: Callable[[], Any]) -> Awaitable[Any]:
        return asyncio.wrap_future(worker.submit(work))

    @app.get("/api/datasets")
    def datasets() -> list[dict[str, Any]]:
        return [
            {"name": name, "losses": list(each.seeds), "queries": len(each.task.queries), "images": len(each)}
            for name, each in library.datasets.items()
        ]

    @app.post("/api/search")
    async def search(
        image: Annotated[UploadFile | None, File()] = None,
        image_id: Annotated[int | None, Form(alias="id")] = None,
        dataset: Name = None,
        loss: Name = None,
    ) -> dict[str, Any]:
        if image is not None and image_id is None:
            return await in_turn(lambda: answers.search_upload(library.searcher(dataset, loss), image))
        if image is None and image_id is not None:
            return await in_turn(lambda: answers.search_id(library.searcher(dataset, loss), image_id))
        raise InputError(_USAGE)

    @app.get("/api/images/{dataset}/{image_id:int}")
    def picture(dataset: str, image_id: int) -> Response:
        return Response(answers.picture(library.dataset(dataset), image_id), media_type="image/png")

    @app.get("/api/reliability")
    async def reliability(dataset: str | None = None, loss: str | None = None) -> Response:
        plot = await in_turn(lambda: answers.reliability_plot(library.searcher(dataset, loss)))
        return Response(plot, media_type="image/png")

    @app.exception_handler(InputError)
    def refuse(request: Request, fault: InputError) -> Response:
        return JSONResponse({"detail": str(fault)}, 400)

    @app.exception_handler(RequestValidationError)
    def refuse_field(request: Request, faults: RequestValidationError) -> Response:
        return refuse(request, InputError(f"The field `{faults.errors()[0]['loc'][-1]}` is not valid. {_USAGE}"))

    app.add_middleware(limit_size)

    @app.middleware("http")
    async def add_headers(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        response = await answer(request)
        response.headers.update(_HEADERS)
        return response

    app.add_middleware(TrustedHostMiddleware, allowed_hosts=hosts)
    app.mount("/", StaticFiles(directory=Path(__file__).parent / "static", html=True))
    return app
