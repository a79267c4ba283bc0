"""Tokens and TLS, for both ends of a TCP connection."""

import os
import stat
from typing import TYPE_CHECKING, TypeAlias

import msgspec

from hrrstream.model._errors import Error, UsageError

if TYPE_CHECKING:
    import ssl

PathName: TypeAlias = str | os.PathLike[str]

TOKEN_VARIABLE = "HRRSTREAM_TOKEN"
_MOST_TOKEN_BYTES = 1 << 16


class Access(msgspec.Struct, frozen=True, kw_only=True):
    """What a viewer brings to a TCP address."""

    token_file: PathName | None = None
    tls_ca: PathName | None = None
    insecure: bool = False


def load_token(path: PathName | None) -> bytes:
    if path is not None:
        return _read_token_file(path)
    if token := os.fsencode(os.environ.get(TOKEN_VARIABLE, "")).strip():
        return token
    raise UsageError(
        f"TCP needs a token: set {TOKEN_VARIABLE}, or give --token-file a file of mode 0600"
    )


def _read_token_file(path: PathName) -> bytes:
    try:
        with open(path, "rb") as file:
            mode = os.fstat(file.fileno()).st_mode
            if stat.S_IMODE(mode) & 0o077:
                raise UsageError(f"other users have access to {path}; run `chmod 600` on it")
            token = file.read(_MOST_TOKEN_BYTES + 1)
    except OSError as error:
        raise Error(f"cannot read the token file {path}: {error.strerror}") from None
    if len(token) > _MOST_TOKEN_BYTES:
        raise UsageError(f"{path} is over {_MOST_TOKEN_BYTES:,} bytes; it should hold just a token")
    if token.startswith((b"\xff\xfe", b"\xfe\xff")):
        token = token.decode("utf-16", "replace").encode()
    if token := token.removeprefix(b"\xef\xbb\xbf").strip():
        return token
    raise UsageError(f"{path} is empty; write a token into it, as from `openssl rand -hex 32`")


def prove(token: bytes, nonce: bytes) -> bytes:
    """Shows that we hold the token without sending it, so a wrong address does not learn it."""
    import hmac

    return hmac.digest(token, nonce, "sha256")


def is_proof(proof: bytes, token: bytes, nonce: bytes) -> bool:
    import hmac

    return hmac.compare_digest(proof, prove(token, nonce))


def server_tls(certificate: PathName, key: PathName | None) -> "ssl.SSLContext":
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        # Without a password, OpenSSL would prompt on the job's terminal.
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        files = f"{certificate}" if key is None else f"{certificate} and {key}"
        raise Error(
            f"cannot load {files} ({error.strerror}); --tls-cert and --tls-key take a PEM "
            "certificate and its unencrypted key"
        ) from None
    return context


def client_tls(authority: PathName | None) -> "ssl.SSLContext":
    import ssl

    try:
        return ssl.create_default_context(cafile=authority)
    except OSError as error:
        raise Error(
            f"cannot load {authority} ({error.strerror}); --tls-ca takes PEM certificates"
        ) from None
