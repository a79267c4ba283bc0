"""Where and how spans are sent, from the sink's address and OpenTelemetry's variables.

No error repeats a variable's value, since an endpoint or a header can hold a secret.
"""

import os
import re
import ssl
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import msgspec

from hrrstream.model._errors import Error, UsageError
from hrrstream.model._text import parse_size, valid_text
from hrrstream.sinks._address import SinkAddress, host_and_port

FORK_SUPPORT = "GRPC_ENABLE_FORK_SUPPORT"
_PREFIX = "OTEL_EXPORTER_OTLP_"
_HTTP, _GRPC = "http/protobuf", "grpc"
_PROTOCOLS = {"http": _HTTP, _HTTP: _HTTP, _GRPC: _GRPC}
_PROTOCOL_OF_PORT = {4317: _GRPC, 4318: _HTTP}
_TRACES_PATH = "/v1/traces"
_SWITCH = {"true": True, "false": False}
_HEADER_NAME = re.compile(r"[\w.-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[ -~]*")
# This is under nginx's default limit, and a quarter of gRPC's.
_REQUEST_BYTES = 1 << 20


class Tls(msgspec.Struct, frozen=True):
    context: ssl.SSLContext
    pem: tuple[bytes | None, ...]
    """The authority, and the client's key and certificate, as gRPC takes them."""


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    protocol: str
    host: str
    port: int
    path: str
    tls: Tls | None
    headers: dict[str, str]
    gzip: bool
    timeout: float | None
    """The seconds that one request may take."""
    request_bytes: int
    resource: dict[str, str]

    def __repr__(self) -> str:
        """Leaves out the path and the headers, which may hold secrets."""
        scheme = "https" if self.tls else "http"
        over = " over gRPC" if self.protocol == _GRPC else ""
        return f"{scheme}://{host_and_port(self.host, self.port)}{over}"


class _Endpoint(msgspec.Struct, frozen=True):
    host: str = "localhost"
    port: int | None = None
    path: str = _TRACES_PATH
    is_secure: bool | None = None


def read_settings(address: SinkAddress) -> Settings:
    if len(address.ports) > 1 or 0 in address.ports:
        raise UsageError("the sink otlp needs one port, such as 4318 for HTTP or 4317 for gRPC")
    if address.host or address.ports or address.path.strip("/"):
        endpoint = _given_endpoint(address)
        implied = _PROTOCOL_OF_PORT.get(endpoint.port or 0) or _protocol_variable()
    else:
        endpoint = _endpoint_variable()
        implied = _protocol_variable() or _PROTOCOL_OF_PORT.get(endpoint.port or 0)
    chosen = address.option("protocol", _PROTOCOLS.__getitem__, "grpc or http/protobuf")
    protocol = chosen or implied or _HTTP
    if protocol == _GRPC and os.environ.get(FORK_SUPPORT, "").lower() in ("1", "true", "yes"):
        raise UsageError(
            f"with {FORK_SUPPORT} on, a child that is forked while the sink otlp sends over gRPC "
            "hangs; send over HTTP, usually on port 4318"
        )
    insecure = _choice("INSECURE", _SWITCH)
    wishes = (
        address.option("tls", _SWITCH.__getitem__, "true or false"),
        endpoint.is_secure,
        None if insecure is None else not insecure,
        endpoint.port == 443 or any(_variable(x)[1] for x in ("CERTIFICATE", "CLIENT_CERTIFICATE")),
    )
    is_secure = next(wish for wish in wishes if wish is not None)
    request_bytes = address.option("max_request", _size, "a size of 1K or more, such as 4M")
    resource = _pairs("OTEL_RESOURCE_ATTRIBUTES", os.environ.get("OTEL_RESOURCE_ATTRIBUTES", ""))
    if service := os.environ.get("OTEL_SERVICE_NAME", "").strip():
        resource["service.name"] = valid_text(service)
    return Settings(
        protocol=protocol,
        host=endpoint.host,
        port=endpoint.port or (4317 if protocol == _GRPC else 4318),
        path=endpoint.path,
        tls=_tls() if is_secure else None,
        headers=_headers(),
        gzip=_choice("COMPRESSION", {"gzip": True, "none": False}) or False,
        timeout=_timeout(),
        request_bytes=request_bytes or _REQUEST_BYTES,
        resource=resource,
    )


def _variable(suffix: str) -> tuple[str, str]:
    """The name and value of the variable for traces, or else of that for all signals."""
    for name in (f"{_PREFIX}TRACES_{suffix}", f"{_PREFIX}{suffix}"):
        if value := os.environ.get(name, "").strip():
            break
    return name, value


def _choice(suffix: str, choices: dict[str, bool]) -> bool | None:
    name, value = _variable(suffix)
    if value and value.lower() not in choices:
        raise UsageError(f"{name} is {' or '.join(choices)}")
    return choices.get(value.lower())


def _protocol_variable() -> str | None:
    name, value = _variable("PROTOCOL")
    if value and value.lower() not in _PROTOCOLS:
        raise UsageError(
            f"the sink otlp sends grpc or http/protobuf, and not http/json or any other {name}; "
            "a backend that takes http/json takes http/protobuf on the same port"
        )
    return _PROTOCOLS.get(value.lower())


def _given_endpoint(address: SinkAddress) -> _Endpoint:
    host, port = address.host or "localhost", address.ports[0] if address.ports else None
    path = address.path.rstrip("/").removesuffix(_TRACES_PATH) + _TRACES_PATH
    # Headers that are meant for an https endpoint must not go to it in the clear.
    is_secure = None
    if _variable("ENDPOINT")[1].lower().startswith("https://"):
        known = _endpoint_variable()
        if known.host == host.lower() and port in (None, known.port):
            port, is_secure = known.port, True
    return _Endpoint(host, port, path, is_secure)


def _endpoint_variable() -> _Endpoint:
    name, value = _variable("ENDPOINT")
    if not value:
        return _Endpoint()
    try:
        url = urlsplit(value if "://" in value else f"//{value}")
        is_secure = {"https": True, "http": False, "": None}[url.scheme]
        port = url.port or {"https": 443, "http": 80}.get(url.scheme)
        if not url.hostname or not re.fullmatch(r"[\w:.%-]+", url.hostname):
            raise ValueError
    except (ValueError, KeyError):
        raise UsageError(f"{name} is no URL; write it like http://HOST:4318") from None
    if url.username or url.password:
        raise UsageError(f"{name} has a user or a password; credentials go in {_PREFIX}HEADERS")
    path = (url.path or "/") if "_TRACES_" in name else url.path.rstrip("/") + _TRACES_PATH
    target = quote(os.fsencode(f"{path}?{url.query}" if url.query else path), "%/?:@!$&'()*+,;=")
    return _Endpoint(url.hostname, port, target, is_secure)


def _pairs(name: str, text: str) -> dict[str, str]:
    pairs = {}
    for number, item in enumerate(valid_text(text).split(","), 1):
        key, equals, value = map(str.strip, item.partition("="))
        if key and equals:
            pairs[unquote(key)] = unquote(value)
        elif item.strip():
            raise UsageError(
                f"item {number} of {name} is not KEY=VALUE; in a value, write a comma as %2C"
            )
    return pairs


def _headers() -> dict[str, str]:
    name, text = _variable("HEADERS")
    headers = {key.lower(): value.strip() for key, value in _pairs(name, text).items()}
    for key, value in headers.items():
        if not (_HEADER_NAME.fullmatch(key) and _HEADER_VALUE.fullmatch(value)):
            raise UsageError(
                f"{name} has a character that no header can; write it like "
                "authorization=Bearer%20TOKEN, without quotes"
            )
    return headers


def _timeout() -> float | None:
    name, value = _variable("TIMEOUT")
    if value and not re.fullmatch(r"[0-9]{1,10}(\.[0-9]*)?", value):
        raise UsageError(f"{name} is a number of milliseconds, such as 10000")
    return float(value or 10_000) / 1000 or None


def _size(text: str) -> int:
    if (size := parse_size(text)) < 1024:
        raise ValueError
    return size


def _tls() -> Tls:
    (authority_name, authority), (key_name, key), (certificate_name, certificate) = map(
        _variable, ("CERTIFICATE", "CLIENT_KEY", "CLIENT_CERTIFICATE")
    )
    if bool(key) != bool(certificate):
        raise UsageError(f"set both {key_name} and {certificate_name}, or neither")
    wanted = f"{authority_name} names a file of PEM certificates"
    try:
        context = ssl.create_default_context(cafile=authority or None)
        if certificate:
            wanted = f"{certificate_name} names a PEM certificate, and {key_name} its plain PEM key"
            # Without a password, OpenSSL would prompt on the job's terminal.
            context.load_cert_chain(certificate, key, password="")
        files = (authority, key, certificate)
        return Tls(context, tuple(Path(path).read_bytes() if path else None for path in files))
    except OSError as error:
        raise Error(
            f"the sink otlp cannot load its TLS files ({error.strerror}); {wanted}"
        ) from None
