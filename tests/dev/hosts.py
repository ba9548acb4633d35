"""The same small site in each framework, with the toolbar, on a real server."""

import socket
import threading
from contextlib import contextmanager
from types import ModuleType

import uvicorn
from werkzeug.serving import make_server

from onceper.web import toolbar
from tests.support import until

PAGE = """<!doctype html><html><head><meta charset="utf-8"><title>Shop</title><link rel="icon" href="data:,">
<style>html { font-size: 40px } body { transform: scale(1) } button, table, section, div { display: none !important }
* { color: hotpink !important; letter-spacing: 4px !important; font-family: serif !important }</style>
</head><body><h1>Café</h1></body></html>"""
HTML = {"Content-Type": "text/html; charset=utf-8"}
BODIES = {
    "page": (PAGE, HTML),
    "long": (PAGE.replace("Café", "word " * 50_000), HTML),
    "fragment": ("<li>one</li>", HTML),
    "text": (PAGE, {"Content-Type": "text/plain"}),
    "packed": (PAGE, HTML | {"Content-Encoding": "x-packed"}),
    "download": (PAGE, HTML | {"Content-Disposition": "attachment"}),
}
first_piece_read = threading.Event()


def pieces():
    yield PAGE
    assert first_piece_read.wait(20)
    yield "the rest"


async def async_pieces():
    from starlette.concurrency import iterate_in_threadpool

    async for piece in iterate_in_threadpool(pieces()):
        yield piece


def fastapi(app):
    from fastapi import FastAPI, Response
    from fastapi.responses import StreamingResponse

    site = FastAPI()

    @site.api_route("/{name}", methods=["GET", "HEAD"])
    def view(name):
        if name == "stream":
            return StreamingResponse(pieces(), headers=HTML)
        return Response(BODIES[name][0], headers=BODIES[name][1])

    @site.middleware("http")  # it sends each body on in pieces
    async def passing(request, call_next):
        return await call_next(request)

    site.add_middleware(toolbar, app)
    return _asgi(site)


def flask(app):
    from flask import Flask

    site = Flask(__name__)
    site.get("/<name>")(lambda name: (pieces(), HTML) if name == "stream" else BODIES[name])
    site.wsgi_app = toolbar(site.wsgi_app, app)
    return _wsgi(site)


def django_wsgi(app):
    from django.core.handlers.wsgi import WSGIHandler

    return _django(lambda: _wsgi(toolbar(WSGIHandler(), app)), pieces)


def django_asgi(app):
    from django.core.handlers.asgi import ASGIHandler

    return _django(lambda: _asgi(toolbar(ASGIHandler(), app)), async_pieces)


@contextmanager
def _django(serve, stream):
    import django
    from django.conf import settings
    from django.http import HttpResponse, StreamingHttpResponse
    from django.test import override_settings
    from django.urls import path

    def view(request, name):
        if name == "stream":
            return StreamingHttpResponse(stream(), headers=HTML)
        return HttpResponse(BODIES[name][0], headers=BODIES[name][1])

    if not settings.configured:
        settings.configure(LOGGING_CONFIG=None)
        django.setup()
    urls = ModuleType("urls")
    urls.urlpatterns = [path("<name>", view)]
    common = ["django.middleware.common.CommonMiddleware"]
    with override_settings(ROOT_URLCONF=urls, ALLOWED_HOSTS=["*"], MIDDLEWARE=common), serve() as url:
        yield url


@contextmanager
def _asgi(site):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(site, log_config=None, lifespan="off"))
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        until(lambda: server.started)
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


@contextmanager
def _wsgi(site):
    server = make_server("127.0.0.1", 0, site, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    yield f"http://127.0.0.1:{server.port}"
    server.shutdown()
