"""Keeps out other users of this machine, and the pages of other sites in the user's own browser."""

import hmac
import re
import secrets
from urllib.parse import urlencode

from aiohttp import web
from aiohttp.typedefs import Handler

from monitor.web.peer_user import peer_uid

# Any port will do, as `ssh -L` can bring the page to another one. Any other name may be an attacker's, pointed here.
_LOOPBACK_HOST = re.compile(r"(?:127\.0\.0\.1|localhost|\[::1\])(?::(\d{1,5}))?", re.ASCII | re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    # With no-referrer, a browser would send a form with "Origin: null".
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Guard:
    """Lets a request through if it comes from our own pages, in a browser that has once shown the token."""

    def __init__(self) -> None:
        self.token = secrets.token_urlsafe(24)
        self._key = secrets.token_bytes(32)

    @web.middleware
    async def check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        host = _LOOPBACK_HOST.fullmatch(request.headers.get("Host", ""))
        if not host:
            raise web.HTTPForbidden(text="This page answers only as 127.0.0.1 or localhost.\n")
        if _is_from_another_origin(request):
            raise web.HTTPForbidden(text="This page answers no other site.\n")
        # A browser keeps one set of cookies for all the ports of a host, so each port has a name of its own.
        name, value = f"jobtrail-{host[1] or 80}", self._cookie_for(request)
        if request.method == "GET" and _is_same(request.query.get("token", ""), self.token):
            return _trade_token(request, name, value)
        # A page on another port can add a cookie of the same name, which must not hide ours.
        cookies = (each.strip() for header in request.headers.getall("Cookie", []) for each in header.split(";"))
        if not any(_is_same(cookie, f"{name}={value}") for cookie in cookies):
            raise web.HTTPForbidden(text="Open the address that `jobtrail web` printed. It has the key to this page.\n")
        return await handler(request)

    def _cookie_for(self, request: web.Request) -> str:
        """Returns the cookie of the user who connects.

        A browser also sends it to a page that another user serves on another port, and it must be of no use to them.
        """
        peer, ours = request.get_extra_info("peername"), request.get_extra_info("sockname")
        user = peer_uid(peer, ours) if peer and ours else "gone"
        return hmac.new(self._key, str(user).encode(), "sha256").hexdigest()


async def add_security_headers(_: web.Request, response: web.StreamResponse) -> None:
    """Gives a response the content security policy, and keeps it out of caches and frames."""
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")


def _trade_token(request: web.Request, cookie_name: str, cookie: str) -> web.Response:
    """Sets the cookie, and sends the browser on to the same address without the token."""
    # A path that begins with two slashes would name another host.
    path = "/" + request.rel_url.raw_path.lstrip("/\\")
    query = urlencode([pair for pair in request.query.items() if pair[0] != "token"])
    response = web.Response(status=303, headers={"Location": f"{path}?{query}" if query else path})
    # A strict cookie would be left out of this very redirect when a file or a mail has opened the page.
    response.set_cookie(cookie_name, cookie, httponly=True, samesite="Lax")
    return response


def _is_from_another_origin(request: web.Request) -> bool:
    """Another site may link to a page, and do nothing else. Another port of this host is such a site."""
    headers, is_read = request.headers, request.method in ("GET", "HEAD")
    if ("Origin" in headers or not is_read) and headers.get("Origin") != f"http://{headers['Host']}":
        return True
    is_link = is_read and headers.get("Sec-Fetch-Dest") == "document"
    return headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin") and not is_link


def _is_same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())
