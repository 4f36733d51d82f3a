"""The tracker's own CA, and its certificate."""

import datetime
import ipaddress
import logging
import ssl
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from kernelfarm.model.errors import UsageError
from kernelfarm.transport.address import OWN_CA_NAME, OWN_SERVER_NAME
from kernelfarm.transport.private_files import write_private

log = logging.getLogger(__name__)

CA, CA_KEY, CERTIFICATE, KEY = "ca.pem", "ca-key.pem", "tracker.pem", "tracker-key.pem"
# Every login pins the CA, so its end would lock everyone out at once.
_LIFETIME = datetime.timedelta(days=30 * 365)
_CLOCK_SKEW = datetime.timedelta(days=2)
_OTHER_USES = (
    "digital_signature content_commitment key_encipherment data_encipherment key_agreement crl_sign "
    "encipher_only decipher_only"
)
_PEM = serialization.Encoding.PEM


class Identity(NamedTuple):
    """In PEM."""

    key: bytes
    chain: bytes


def own_identity(data: Path, hosts: Iterable[str]) -> Identity:
    """Make the CA if there is none. The certificate is new at each start, so it always has today's names."""
    if not (data / CA).exists():
        _make_ca(data)
        log.info("made a new CA in %s, which no earlier login will trust", data)
    try:
        ca = x509.load_pem_x509_certificate((data / CA).read_bytes())
        ca_key = serialization.load_pem_private_key((data / CA_KEY).read_bytes(), None)
        if not isinstance(ca_key, ec.EllipticCurvePrivateKey) or ca_key.public_key() != ca.public_key():
            raise ValueError("the key isn't that CA's")
    except (OSError, ValueError, TypeError) as error:
        remedy = f"Restore them, or delete {CA} to make a new CA, which everyone must then log in with."
        raise UsageError(f"{CA} and {CA_KEY} in {data} can't be used: {error}. {remedy}") from None
    key = ec.generate_private_key(ec.SECP256R1())
    names = [_alternative_name(host) for host in dict.fromkeys([OWN_SERVER_NAME, *hosts]) if host.isascii()]
    certificate = (
        _begin(OWN_SERVER_NAME, key, ca.not_valid_after_utc)
        .issuer_name(ca.subject)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), critical=False)
        .sign(ca_key, hashes.SHA256())
    )
    identity = Identity(_key_bytes(key), certificate.public_bytes(_PEM))
    write_private(data / KEY, identity.key)
    write_private(data / CERTIFICATE, identity.chain)
    return identity


def given_identity(certificate: Path, key: Path) -> Identity:
    """gRPC would only say that it can't listen, so the pair is tried here first."""
    try:
        identity = Identity(key.read_bytes(), certificate.read_bytes())
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except ssl.SSLError as error:
        problem = f"--cert and --key must be a certificate and its unencrypted key, in PEM ({error.reason or error})."
        raise UsageError(problem) from None
    except OSError as error:
        raise UsageError(f"{error.filename} can't be read: {error.strerror}.") from None
    return identity


def _make_ca(data: Path) -> None:
    key = ec.generate_private_key(ec.SECP256R1())
    signs_certificates = x509.KeyUsage(**dict.fromkeys(_OTHER_USES.split(), False), key_cert_sign=True)
    certificate = (
        _begin(OWN_CA_NAME, key, datetime.datetime.now(datetime.UTC) + _LIFETIME)
        .issuer_name(_name(OWN_CA_NAME))
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_certificates, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    write_private(data / CA_KEY, _key_bytes(key))
    write_private(data / CA, certificate.public_bytes(_PEM))  # last, since it stands for both


def _begin(subject: str, key: ec.EllipticCurvePrivateKey, end: datetime.datetime) -> x509.CertificateBuilder:
    start = datetime.datetime.now(datetime.UTC) - _CLOCK_SKEW
    builder = x509.CertificateBuilder().subject_name(_name(subject)).public_key(key.public_key())
    return builder.serial_number(x509.random_serial_number()).not_valid_before(start).not_valid_after(end)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _key_bytes(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
