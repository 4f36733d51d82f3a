"""`kfarm tracker`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from kernelfarm.cli import services
from kernelfarm.model.errors import UsageError
from kernelfarm.transport.address import DEFAULT_PORT, Address, is_loopback, join_host_and_port, split_host_and_port

# Running workers reconnect within about a second; one started beside the tracker takes a few.
DEFAULT_GRACE_S = 5.0


def tracker(
    data: Annotated[Path, Option(metavar="DIR", help="Where the queue, the results, the blobs and the keys are kept.")],
    listen: Annotated[str, Option(metavar="HOST:PORT", help="0.0.0.0 is every address. Port 0 takes a free one.")] = (
        f"127.0.0.1:{DEFAULT_PORT}"
    ),
    advertise: Annotated[
        str | None, Option(metavar="URL", help="The address to put in login lines. Default: this host's name.")
    ] = None,
    with_workers: Annotated[
        bool, Option("--with-workers", help="Also run a builder and a device server on this machine.")
    ] = False,
    cert: Annotated[Path | None, Option(metavar="FILE", help="Your own certificate and its chain, in PEM.")] = None,
    key: Annotated[Path | None, Option(metavar="FILE", help="The key of --cert.")] = None,
    ca: Annotated[
        str | None, Option(metavar="FILE", help="The CA of --cert or of the proxy, for login lines, if it is private.")
    ] = None,
    no_tls: Annotated[bool, Option("--no-tls", help="Keep tokens, but leave TLS to a proxy in front.")] = False,
    insecure: Annotated[bool, Option("--insecure", help="No TLS and no tokens, on loopback only.")] = False,
    reset_admin: Annotated[bool, Option("--reset-admin", help="Replace the token in DIR/admin.token.")] = False,
    limit: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="Change one of the limits in `kfarm limits`. Repeatable.")
    ] = None,
    grace: Annotated[
        float, Option(min=0, metavar="SECONDS", help="After starting, wait this long before saying no_device.")
    ] = DEFAULT_GRACE_S,
) -> None:
    """Keep the queue and the results, and hand work to builders and device servers."""
    services.require_linux()
    host, port = split_host_and_port(listen)
    if insecure and not is_loopback(host):
        raise UsageError(f"--insecure listens only on loopback, since anyone who connects can run code; {host} isn't.")
    if (cert is None) != (key is None):
        raise UsageError("--cert and --key go together.")
    if cert and (insecure or no_tls):
        raise UsageError("--cert is for TLS, so it can't go with --no-tls or --insecure.")
    if ca and not (cert or no_tls):
        raise UsageError("--ca names the issuer of --cert, or of a proxy's certificate with --no-tls.")
    from kernelfarm.model.limits import Limits
    from kernelfarm.service import run_until_signalled
    from kernelfarm_tracker.access.door import Door
    from kernelfarm_tracker.server import TrackerSettings, serve

    advertised = advertise and str(Address.parse(advertise))
    door = Door(
        join_host_and_port(host, port), not (insecure or no_tls), not insecure, cert, key, ca, advertised, reset_admin
    )
    run_until_signalled(serve(TrackerSettings(door, data, Limits.of(limit or ()), grace, with_workers=with_workers)))
