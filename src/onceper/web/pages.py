from fastapi import APIRouter, Request, Response

router = APIRouter()


def error_page(request: Request, status: int, detail: str) -> Response:
    return Response(detail, status, media_type="text/plain")
