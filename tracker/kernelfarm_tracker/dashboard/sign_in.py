"""Signs browsers in. A cookie stands for a token, and is valid only for the dashboard's pages."""

import re

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from kernelfarm.model.access import Token, TokenRole
from kernelfarm.model.errors import UsageError
from kernelfarm.transport.address import is_loopback, split_host_and_port
from kernelfarm_tracker.access.keyring import Keyring, digest_of
from kernelfarm_tracker.dashboard.cookies import LIFETIME_S, Cookies
from kernelfarm_tracker.dashboard.layout import VIEWER, respond
from kernelfarm_tracker.refusal import RefusalError

COOKIE = "kfarm_dashboard"
SIGN_IN, SIGN_OUT = "/sign-in", "/sign-out"
_TOKEN_IN_A_LOGIN_LINE = re.compile(r"""--token[= ]\s*['"]?([^\s'"]+)""")
# A browser reads //host and /\host as another site.
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")


class _NotSignedInError(Exception):
    def __init__(self, status: int, problem: str = "") -> None:
        super().__init__(problem)
        self.status = status


class SignIn:
    def __init__(self, keyring: Keyring, cookies: Cookies) -> None:
        self._keyring, self._cookies = keyring, cookies
        self.routes = [web.get(SIGN_IN, _home), web.post(SIGN_IN, self._sign_in), web.post(SIGN_OUT, self._sign_out)]

    @web.middleware
    async def admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.method == hdrs.METH_POST and request.path in (SIGN_IN, SIGN_OUT):
            if _is_from_another_site(request):
                raise web.HTTPForbidden(text="That form came from another site.")
            return await handler(request)
        try:
            digest = self._token_of(request)
            VIEWER.set(self._reader(digest).name)
            response = await handler(request)
            self._reader(digest)  # the token may have ended during a long report
        except _NotSignedInError as refusal:
            return _form(request, refusal, request.raw_path)
        return response

    def _token_of(self, request: web.Request) -> str:
        """Return the digest of its secret."""
        scheme, _, secret = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
        if scheme.lower() == "bearer":
            return digest_of(secret.strip())
        if not (digest := self._cookies.token_of(request.cookies.get(COOKIE, ""))):
            raise _NotSignedInError(401)
        return digest

    def _reader(self, digest: str) -> Token:
        try:
            token = self._keyring.with_digest(digest)
        except RefusalError as refusal:
            raise _NotSignedInError(401, str(refusal)) from None
        if token.role not in (TokenRole.USER, TokenRole.ADMIN):
            raise _NotSignedInError(403, f"a token of the role {token.role} can't read runs. That needs user or admin.")
        return token

    async def _sign_in(self, request: web.Request) -> web.Response:
        try:
            form = await request.post()
        except (ValueError, LookupError):
            raise UsageError("that is not the sign-in form.") from None
        pasted, wanted = str(form.get("token", "")).strip(), str(form.get("next", ""))
        digest = digest_of(found[1] if (found := _TOKEN_IN_A_LOGIN_LINE.search(pasted)) else pasted)
        try:
            self._reader(digest)
        except _NotSignedInError as refusal:
            return _form(request, refusal, wanted)
        response = _redirect(wanted if _OWN_PATH.fullmatch(wanted) else "/")
        # Lax, so that a link from a pull request opens. No GET changes anything.
        key, secure = await self._cookies.issue(digest), _came_by_tls(request)
        response.set_cookie(COOKIE, key, max_age=LIFETIME_S, httponly=True, samesite="Lax", secure=secure)
        return response

    async def _sign_out(self, request: web.Request) -> web.Response:
        await self._cookies.end(request.cookies.get(COOKIE, ""))
        response = _redirect("/")
        response.del_cookie(COOKIE)
        return response


@web.middleware
async def loopback_only(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Block DNS rebinding: with no tokens, any site could read the pages by pointing its name at 127.0.0.1."""
    if not is_loopback(split_host_and_port(request.host)[0]):
        raise web.HTTPMisdirectedRequest(text="An --insecure dashboard answers only to localhost or 127.0.0.1.")
    return await handler(request)


async def _home(_: web.Request) -> web.Response:
    return _redirect("/")


def _redirect(path: str) -> web.Response:
    return web.Response(status=303, headers={hdrs.LOCATION: path})


def _form(request: web.Request, refusal: _NotSignedInError, wanted: str) -> web.Response:
    VIEWER.set(None)
    response = respond(request, "sign_in.html", {"problem": str(refusal), "next": wanted}, refusal.status)
    response.headers[hdrs.WWW_AUTHENTICATE] = 'Bearer realm="kernelfarm"'
    return response


def _came_by_tls(request: web.Request) -> bool:
    """Behind a proxy that ends TLS, only the browser's Origin header shows that the form came by HTTPS."""
    return request.secure or request.headers.get(hdrs.ORIGIN, "").startswith("https:")


def _is_from_another_site(request: web.Request) -> bool:
    if site := request.headers.get("Sec-Fetch-Site"):
        return site != "same-origin"
    origin = request.headers.get(hdrs.ORIGIN)
    return origin is not None and origin.partition("://")[2] != request.host
