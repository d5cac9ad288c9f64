"""Who may use the page, and how much one request may hold."""

import secrets
from collections.abc import Awaitable, Callable

from fastapi import Request, Response
from fastapi.responses import JSONResponse

LOOPBACK = {"127.0.0.1", "localhost", "::1"}
MAX_UPLOAD_BYTES, MAX_OTHER_BYTES = 10**9, 10**5
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; form-action 'self'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    def __init__(self, token: str | None) -> None:
        """Without a token, it answers only under the names of this machine's loopback."""
        self.token = token

    async def __call__(self, request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
        if refusal := self._stranger(request) or other_site(request) or too_large(request):
            return JSONResponse({"detail": refusal[1]}, refusal[0], HEADERS | {"Connection": "close"})
        response = await proceed(request)
        response.headers.update(HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        if self.token and request.query_params.get("token") == self.token:
            response.set_cookie(cookie_name(request), self.token, httponly=True, samesite="strict")
        return response

    def _stranger(self, request: Request) -> tuple[int, str] | None:
        if self.token is None:  # Another site could point its own name at 127.0.0.1.
            return None if request.url.hostname in LOOPBACK else (403, "Open the page as 127.0.0.1 or localhost.")
        offered = [
            request.query_params.get("token", ""),
            request.cookies.get(cookie_name(request), ""),
            request.headers.get("Authorization", "").removeprefix("Bearer "),
        ]
        if any(secrets.compare_digest(each.encode(), self.token.encode()) for each in offered):
            return None
        return 401, "Scan the QR code on the laptop again. Its link holds the key to this page."


def cookie_name(request: Request) -> str:
    return f"chili-meta-{request.url.port}"


def other_site(request: Request) -> tuple[int, str] | None:
    """Another site may link to the page, and do nothing else."""
    origin = request.headers.get("Origin")
    foreign = origin is not None and origin.partition("://")[2] != request.headers.get("Host")
    foreign |= request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
    if foreign and (request.method, request.url.path) != ("GET", "/"):
        return 403, "Other sites may not use this page."
    return None


def too_large(request: Request) -> tuple[int, str] | None:
    """Told from the header, before any of the body is read."""
    if "Transfer-Encoding" in request.headers:
        return 411, "State the request's Content-Length."
    is_upload = request.headers.get("Content-Type", "").startswith("multipart/")
    limit = MAX_UPLOAD_BYTES if is_upload else MAX_OTHER_BYTES
    if int(request.headers.get("Content-Length", 0)) > limit:
        return 413, f"The request is over the limit of {limit / 10**6:g} MB. Send fewer photos at a time."
    return None
