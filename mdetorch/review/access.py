"""Access control: only a local browser that has the secret URL is served, and never a page of another origin."""

import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK = "127.0.0.1"
TOKEN_BYTES = 24
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; media-src blob:; img-src 'self' blob:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class AccessMiddleware:
    """ASGI middleware that serves `app` at `url`, whose path is a secret token.

    The token is not a cookie, because a browser sends cookies to every port of a host. `launch_url` redirects to `url`
    once: it is passed on the browser's command line, which other users of the machine can read.
    """

    def __init__(self, app: ASGIApp, port: int) -> None:
        self.app = app
        self._token = secrets.token_urlsafe(TOKEN_BYTES)
        self._launch_token: str | None = secrets.token_urlsafe(TOKEN_BYTES)
        self._allowed_hosts = {f"{host}:{port}".removesuffix(":80") for host in (LOOPBACK, "localhost")}
        self.url = f"http://{LOOPBACK}:{port}/{self._token}/"
        self.launch_url = f"http://{LOOPBACK}:{port}/{self._launch_token}/"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(SECURITY_HEADERS)
                headers.setdefault("Cache-Control", "no-cache")
            await send(message)

        handler = self._intercept_request(Headers(scope=scope), scope["path"]) or self.app
        await handler({**scope, "root_path": f"/{self._token}"}, receive, send_with_headers)

    def _intercept_request(self, headers: Headers, path: str) -> Response | None:
        """Return a rejection or a redirect, or None to pass the request to the application."""
        if not self._is_allowed_origin(headers):
            return PlainTextResponse("This server rejects requests for other hosts and from other origins.", 403)
        token = path.removeprefix("/").partition("/")[0].encode(errors="replace")
        if self._launch_token and secrets.compare_digest(token, self._launch_token.encode()):
            self._launch_token = None
            return RedirectResponse(f"/{self._token}/")
        if not secrets.compare_digest(token, self._token.encode()):
            return PlainTextResponse("Invalid access token. Open the full URL that `mdetorch review` printed.", 403)
        if path == f"/{self._token}":
            return RedirectResponse(f"{path}/")
        return None

    def _is_allowed_origin(self, headers: Headers) -> bool:
        host = headers.get("host")
        is_same_origin = headers.get("origin") in (None, f"http://{host}")
        is_same_site = headers.get("sec-fetch-site", "none") in ("none", "same-origin")
        is_navigation = headers.get("sec-fetch-dest") == "document"
        return host in self._allowed_hosts and is_same_origin and (is_same_site or is_navigation)
