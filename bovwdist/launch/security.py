"""Mutual TLS from one shared secret, so that machines need no certificate files in common."""

import hashlib
import ipaddress
import os
import secrets
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from bovwdist.errors import InputError

if TYPE_CHECKING:
    from distributed import Security

SECRET_VARIABLE = "BOVWDIST_CLUSTER_SECRET"
_SHORTEST_SECRET = 32
_HOW_TO = f"set {SECRET_VARIABLE} to the same random text on every machine, such as `openssl rand -hex 32` prints"


def is_loopback(host: str) -> bool:
    """Whether a host name or an address can be reached only from this machine."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def security_from_environment(required: bool = False) -> "Security | None":
    """TLS settings from the secret in the environment. Without one: `None`, or an error if `required`."""
    if secret := os.environ.get(SECRET_VARIABLE, "").strip():
        return security_from(secret)
    if required:
        raise InputError(f"whoever reaches a cluster can run code on it, so beyond loopback it needs TLS: {_HOW_TO}")
    return None


def security_from(secret: str) -> "Security":
    """TLS settings that are the same for every holder of `secret`."""
    return _mutual_tls(*_certificate_and_key(secret))


def security_in(folder: Path) -> "Security":
    """TLS settings with new keys, written to `folder` for workers that take them as files."""
    certificate, key = _certificate_and_key(secrets.token_hex(32))
    certificate_file = folder / "certificate.pem"
    key_file = folder / "key.pem"
    certificate_file.write_text(certificate)
    key_file.write_text(key)
    return _mutual_tls(str(certificate_file), str(key_file))


def _mutual_tls(certificate: str, key: str) -> "Security":
    """Set up mutual TLS. The certificate and the key are each PEM text, or the path of a file that holds it."""
    from distributed import Security

    roles = {}
    for role in ("client", "scheduler", "worker"):
        roles[f"tls_{role}_cert"] = certificate
        roles[f"tls_{role}_key"] = key
    return Security(require_encryption=True, tls_ca_file=certificate, **roles)


def _certificate_and_key(secret: str) -> tuple[str, str]:
    """Ed25519 signs without randomness, so every holder of the secret arrives at the very same certificate."""
    from cryptography import x509
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    if len(secret) < _SHORTEST_SECRET:
        raise InputError(f"the cluster's secret needs at least {_SHORTEST_SECRET} characters: {_HOW_TO}")
    seed = hashlib.scrypt(secret.encode(), salt=b"bovwdist cluster", n=2**14, r=8, p=1, dklen=32)
    key = Ed25519PrivateKey.from_private_bytes(seed)
    name = x509.Name.from_rfc4514_string("CN=bovwdist")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, datetime(2020, 1, 1), datetime(9999, 1, 1))
    certificate = builder.sign(key, None).public_bytes(Encoding.PEM).decode()
    return certificate, key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
