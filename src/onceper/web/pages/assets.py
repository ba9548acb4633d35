"""The stylesheets and the script. Their addresses change with their contents, so browsers may keep them."""

import hashlib
from pathlib import Path

from fastapi import APIRouter, Response

from onceper.errors import NotFound

router = APIRouter()

_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FILES = {file.name: file.read_bytes() for file in sorted((Path(__file__).parents[1] / "static").glob("*.*"))}
VERSION = hashlib.sha256(b"".join(_FILES.values())).hexdigest()[:10]


@router.get("/static/{name}")
async def asset(name: str) -> Response:
    if name not in _FILES:
        raise NotFound("there is no such file")
    headers = {"Cache-Control": "private, max-age=31536000, immutable"}
    return Response(_FILES[name], headers=headers, media_type=_TYPES.get(Path(name).suffix))
