"""Where a command finds its tracker, its token and its CA: in its options, its environment, or a stored login."""

import base64
import binascii
import dataclasses
import json
import logging
import os
import re
import shlex
import textwrap
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from kernelfarm.model.access import TokenRole
from kernelfarm.model.errors import UsageError
from kernelfarm.transport.address import CERTIFICATE, Address
from kernelfarm.transport.private_files import write_private

log = logging.getLogger(__name__)

# In a tracker's --data.
ADMIN_TOKEN, CONTACT = "admin.token", "contact.json"
# In place of a URL, to use the private farm in spite of a login.
PRIVATE = "private"
CLIENTS = (TokenRole.USER, TokenRole.ADMIN)

_INLINE = "base64:"
_SCHEMA = 1


@dataclass(frozen=True)
class Login:
    url: str
    role: str
    token: str | None = field(repr=False)
    ca: str | None = field(repr=False)

    def is_for(self, url: str) -> bool:
        return Address.parse(self.url).includes(Address.parse(url))


@dataclass(frozen=True)
class Contact:
    """How others reach a tracker, and how its own host does."""

    url: str
    local_url: str
    ca: str | None
    port: int
    # Where the admin's token is, if not in --data.
    admin_token: str | None = None

    @property
    def local_address(self) -> Address:
        return dataclasses.replace(Address.parse(self.local_url), ca=self.ca)

    def save(self, data: Path) -> None:
        write_private(data / CONTACT, json.dumps(dataclasses.asdict(self)).encode())

    @staticmethod
    def load(data: Path) -> "Contact":
        try:
            return Contact(**json.loads((data / CONTACT).read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            reason = getattr(error, "strerror", None) or error
            raise UsageError(f"{data} is not the --data of a tracker with tokens ({CONTACT}: {reason}).") from None


def home() -> Path:
    data = Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share", "kernelfarm")
    return Path(os.environ.get("KFARM_HOME") or data).expanduser().absolute()


def find_tracker(
    url: str | None, roles: Collection[TokenRole], token: str | None = None, ca: str | os.PathLike[str] | None = None
) -> Address | None:
    """Return None if no tracker is named, and there is no login of those roles. The latest login wins."""
    url = url or os.environ.get("KFARM_TRACKER")
    if url == PRIVATE:
        return None
    logins = [each for each in stored_logins() if not url or each.is_for(url)]
    login = next((each for each in logins if each.role in roles), None)
    token, ca = given_token(token), ca or os.environ.get("KFARM_CA")
    held = " and ".join(dict.fromkeys(each.role for each in logins if each.token))
    if roles and held and not (login or token):
        wanted = next(iter(roles))
        problem = f"you are logged in as {held}, and this needs a line from `kfarm token create --role {wanted}`."
        if url or wanted not in CLIENTS:
            raise UsageError(problem)
        log.warning("kfarm: using the private farm, since %s", problem)
    if not (url := url or (login.url if login else None)):
        if token or ca:  # or a timing of this machine could be taken for one of the farm's
            raise UsageError(f"a token or a CA is given, but no tracker. Pass --tracker URL, or --tracker {PRIVATE}.")
        return None
    pinned = read_ca(ca) if ca else login.ca if login else next((each.ca for each in logins), None)
    return dataclasses.replace(Address.parse(url), token=token or (login.token if login else None), ca=pinned)


def given_token(token: str | None) -> str | None:
    token = token or os.environ.get("KFARM_TOKEN")
    if not token and (path := os.environ.get("KFARM_TOKEN_FILE")):
        token = read_text(Path(path))
    if token and not re.fullmatch(r"[!-~]+", token := token.strip()):
        raise UsageError("the token has spaces or other characters that no token has. Copy it again.")
    return token or None


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise UsageError(f"{path} can't be read: {error.strerror}.") from None


def read_ca(given: str | os.PathLike[str]) -> str:
    """Return PEM, from a file or from the form that a login line has."""
    inline = isinstance(given, str) and given.startswith(_INLINE)
    bodies = str(given).removeprefix(_INLINE).split(",") if inline else CERTIFICATE.findall(read_text(Path(given)))
    bodies = ["".join(body.split()) for body in bodies]
    if not (bodies and all(map(_is_whole_certificate, bodies))):
        problem = (
            "the --ca of that line is cut short. Copy the whole line"
            if inline
            else f"{given} has no certificate in PEM"
        )
        raise UsageError(f"{problem}.")
    wrapped = ("\n".join(textwrap.wrap(body, 64)) for body in bodies)
    return "".join(f"-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n" for body in wrapped)


def _is_whole_certificate(body: str) -> bool:
    """DER begins with a sequence's tag, and then its length in two bytes."""
    try:
        der = base64.b64decode(body, validate=True)
    except (binascii.Error, ValueError):
        return False
    return der[:2] == b"\x30\x82" and int.from_bytes(der[2:4]) == len(der) - 4


def login_line(address: Address) -> str:
    """The CA is in it whole, so that nothing has to be fetched from a tracker that isn't yet trusted."""
    bodies = ",".join("".join(body.split()) for body in CERTIFICATE.findall(address.ca or ""))
    ca = ["--ca", _INLINE + bodies] if bodies and address.tls else []
    return shlex.join(["kfarm", "login", str(address), "--token", address.token or "", *ca])


def stored_logins() -> list[Login]:
    """Latest first."""
    path = home() / "logins.json"
    try:
        document = json.loads(path.read_bytes())
        if document["schema"] <= _SCHEMA:
            return [Login(each["url"], each["role"], each["token"], each["ca"]) for each in document["logins"]]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise UsageError(f"{path} can't be read ({type(error).__name__}). Delete it, and log in again.") from None
    # The next login would otherwise write it back without what this release doesn't know.
    raise UsageError(f"{path} is a later release's. Upgrade kernelfarm, or set another KFARM_HOME.")


def store_logins(logins: list[Login]) -> None:
    document = {"schema": _SCHEMA, "logins": [dataclasses.asdict(each) for each in logins]}
    write_private(home() / "logins.json", json.dumps(document, indent=2).encode())
