"""The commands for logging in, and for tokens, quotas and limits."""

import dataclasses
import os
import re
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from kernelfarm.cli import options as opt
from kernelfarm.cli.following import open_farm, print_json
from kernelfarm.model.access import Quota, Token, TokenRole
from kernelfarm.model.errors import UsageError

if TYPE_CHECKING:
    from kernelfarm.client.farm import Farm

Data = Annotated[
    Path | None, Option(metavar="DIR", help="On the tracker's host: act as the admin of the one with this --data.")
]

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400, "y": 365 * 86_400}
_NEXT_STEPS = {TokenRole.DEVICE: "kfarm device-server", TokenRole.BUILDER: "kfarm builder"}

token = typer.Typer(help="Make, list and revoke tokens.", no_args_is_help=True, rich_markup_mode=None)


def login(
    url: Annotated[str, Argument(metavar="URL", help="The tracker. `kfarm token create` prints this whole command.")],
    secret: Annotated[str | None, Option("--token", metavar="TOKEN", help="Default: $KFARM_TOKEN.")] = None,
    ca: opt.Ca = None,
    as_json: opt.Json = False,
) -> None:
    """Check a token, and store it with the tracker's address and CA for later commands."""
    from kernelfarm.client.farm import connect
    from kernelfarm.transport import logins

    if (address := logins.find_tracker(url, (), secret, ca)) is None:
        raise UsageError("the private farm needs no login. `kfarm logout` goes back to it.")
    with connect(url, token=address.token, ca=ca) as farm:
        own, address = farm.access.whoami(), farm.address
    new = logins.Login(str(address), own.role.value, address.token, address.ca)
    logins.store_logins([new, *(old for old in logins.stored_logins() if (old.url, old.role) != (new.url, new.role))])
    if as_json:
        print_json({"url": new.url, **dataclasses.asdict(own)})
    else:
        print(f"Logged in to {new.url} as {own.name}. Next: {_NEXT_STEPS.get(own.role, 'kfarm devices')}")


def whoami(tracker: opt.Tracker = None, ca: opt.Ca = None, as_json: opt.Json = False) -> None:
    """Say which farm commands go to, and as whom."""
    with open_farm(tracker, ca) as farm:
        own = farm.access.whoami()
    if as_json:
        print_json({"url": None if farm.is_private else str(farm.address), **dataclasses.asdict(own)})
    else:
        print(f"You are {own.name}, with the role {own.role}, on {farm.address}.")


def logout(url: Annotated[str | None, Argument(metavar="[URL]", help="Default: every tracker.")] = None) -> None:
    """Forget stored logins. Their tokens stay valid until they are revoked."""
    from kernelfarm.transport import logins

    stored = logins.stored_logins()
    kept = [each for each in stored if url and not each.is_for(url)]
    if len(kept) < len(stored):
        logins.store_logins(kept)
    now = os.environ.get("KFARM_TRACKER") or (kept and kept[0].url) or "a private farm on this machine"
    print(f"Logins forgotten: {len(stored) - len(kept)}. Commands now go to {now}.")


@token.command()
def create(
    role: Annotated[TokenRole, Option(help="What it may do.")] = TokenRole.USER,
    name: Annotated[
        str | None, Option(metavar="USER", help="Tokens of one name share their runs and their quota.")
    ] = None,
    expires: Annotated[str | None, Option(metavar="30d", help="In s, m, h, d, w or y. Default: never.")] = None,
    data: Data = None,
    tracker: opt.Tracker = None,
    ca: opt.Ca = None,
    as_json: opt.Json = False,
) -> None:
    """Make a token, and print the `kfarm login` line that uses it. It can't be shown again."""
    from kernelfarm.transport.logins import Contact

    lifetime_s = read_duration("--expires", expires) if expires else None
    with open_as_admin(data, tracker, ca) as farm:
        made = farm.access.create_token(role, name, lifetime_s, Contact.load(data).url if data else None)
    if as_json:
        print_json({**dataclasses.asdict(made.token), "token": made.secret, "login": made.line})
    else:
        print(made.line)


@token.command("list")
def list_tokens(data: Data = None, tracker: opt.Tracker = None, ca: opt.Ca = None, as_json: opt.Json = False) -> None:
    """List the tokens, without their secrets."""
    with open_as_admin(data, tracker, ca) as farm:
        tokens = farm.access.tokens()
    if as_json:
        print_json({"tokens": list(map(dataclasses.asdict, tokens))})
        return
    from kernelfarm.cli.terminal import console, table, text
    from kernelfarm.model.wording import moment

    rows = table("id", "role", "name", "created", "expires", "state")
    for each in tokens:
        expires = moment(each.expires) if each.expires else "never"
        rows.add_row(*map(text, (each.id, each.role, each.name, moment(each.created), expires, _state(each))))
    console().print(rows)


@token.command()
def revoke(
    token_id: Annotated[str, Argument(metavar="ID", help="From `kfarm token list`. The token itself will do too.")],
    data: Data = None,
    tracker: opt.Tracker = None,
    ca: opt.Ca = None,
    as_json: opt.Json = False,
) -> None:
    """End a token now, and every stream that uses it. Its runs go on."""
    whole = re.fullmatch(r"kfarm_(\w+?)_\w+", token_id)
    with open_as_admin(data, tracker, ca) as farm:
        live = [each for each in farm.access.tokens() if each.is_live(time.time())]
        if named := [each.id for each in live if each.name == token_id]:
            raise UsageError(f"'{token_id}' is a name, and this takes an id. Its tokens are: {', '.join(named)}.")
        revoked = farm.access.revoke(whole[1] if whole else token_id)
    if [each.id for each in live if each.role == TokenRole.ADMIN] == [revoked.id]:
        remedy = "Restart the tracker with --reset-admin for a new one."
        print(f"kfarm: warning: that was the last admin's token. {remedy}", file=sys.stderr)
    if as_json:
        print_json(dataclasses.asdict(revoked))
    else:
        print(f"Revoked the {revoked.role} token {revoked.id}, of {revoked.name}.")


def quota(
    user: Annotated[str, Argument(metavar="USER", help="A token's name.")],
    devices: Annotated[int | None, Option(min=0, metavar="N", help="Devices held at once.")] = None,
    jobs: Annotated[int | None, Option(min=0, metavar="N", help="Unfinished jobs.")] = None,
    priority: Annotated[int | None, Option(metavar="N", help="The highest --priority allowed. Default: 0.")] = None,
    reset: Annotated[bool, Option("--reset", help="Drop the amounts that aren't given.")] = False,
    data: Data = None,
    tracker: opt.Tracker = None,
    ca: opt.Ca = None,
    as_json: opt.Json = False,
) -> None:
    """Show or change a user's quota. Where it has no amount, the farm's own limit holds."""
    given = {"devices": devices, "jobs": jobs, "priority": priority}
    with open_as_admin(data, tracker, ca) as farm:
        made = next((each for each in farm.status(jobs=1).quotas if each.user == user and not reset), Quota(user))
        if reset or any(value is not None for value in given.values()):
            amounts = {name: getattr(made, name) if value is None else value for name, value in given.items()}
            made = farm.access.set_quota(user, **amounts)
            if farm.address.token and user not in (each.name for each in farm.access.tokens()):
                print(f"kfarm: warning: no token has the name '{user}'.", file=sys.stderr)
    if as_json:
        print_json(dataclasses.asdict(made))
    else:
        shown = [f"{name}={value}" for name, value in dataclasses.asdict(made).items() if isinstance(value, int)]
        print(f"The quota of {user} is: {' '.join(shown) or 'the usual limits'}.")


def limits(tracker: opt.Tracker = None, ca: opt.Ca = None, as_json: opt.Json = False) -> None:
    """Show the farm's limits, and its users' quotas."""
    with open_farm(tracker, ca) as farm:
        status = farm.status(jobs=1)
    if as_json:
        print_json({"limits": status.limits, "quotas": list(map(dataclasses.asdict, status.quotas))})
        return
    from kernelfarm.cli.terminal import console, table, text
    from kernelfarm.model.limits import meanings

    rows = table("limit", "value", "of", numeric=["value"])
    for name, value in status.limits.items():
        rows.add_row(text(name), f"{value:,}", meanings().get(name, ""))
    quotas = table("user", "devices", "jobs", "priority", numeric=["devices", "jobs", "priority"])
    for each in status.quotas:
        quotas.add_row(*(text("-" if value is None else value) for value in dataclasses.astuple(each)))
    console().print(rows, *["", quotas] * bool(status.quotas), sep="\n")


def open_as_admin(data: Path | None, tracker: str | None, ca: str | None) -> "Farm":
    from kernelfarm.client.farm import Farm
    from kernelfarm.transport import logins

    if data:
        contact = logins.Contact.load(data)
        file = Path(contact.admin_token or data / logins.ADMIN_TOKEN)
        secret = logins.given_token(logins.read_text(file) if file.exists() else None)
        return Farm(dataclasses.replace(contact.local_address, token=secret))
    # With no admin's login, a user's is sent, so that the tracker says what is wrong with it.
    has_admin = any(each.role == TokenRole.ADMIN for each in logins.stored_logins())
    address = logins.find_tracker(tracker, [TokenRole.ADMIN] if has_admin else logins.CLIENTS, ca=ca)
    if address is None:
        raise UsageError("this needs a tracker. On its host pass its --data, and elsewhere log in as an admin.")
    return Farm(address)


def read_duration(option: str, text: str) -> float:
    if not (found := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) *([smhdwy])", text.strip().lower())) or not float(
        found[1]
    ):
        raise UsageError(f"{option} takes a time such as 12h or 30d, not '{text}'.")
    return float(found[1]) * _SECONDS[found[2]]


def _state(token: Token) -> str:
    return "revoked" if token.revoked else "live" if token.is_live(time.time()) else "expired"
