"""Credentials and TLS work, and no secret reaches a log, a file or the broker's store."""

import os
import subprocess

import pytest
from helpers import cli, need_module, need_program

SECRET = "correct-horse-battery"
BRIEF = "import hrrstream as hs; hs.mark('hello')"


def check_round_trip(lab, url, variables, *secrets):
    lab.finish(local=lab.capture("local", url, BRIEF, **variables))
    env = os.environ | variables
    verbs = [lab.collect(url, env=env), cli("status", url, env=env)]
    lab.check_collected("local")
    said = lab.said("local") + "".join(done.stdout + done.stderr for done in verbs)
    places = ("local", "collected", "broker/jetstream")
    files = [x for place in places for x in (lab.directory / place).rglob("*") if x.is_file()]
    everything = (said + repr(lab.rows("collected"))).encode() + b"".join(
        path.read_bytes() for path in files
    )
    for secret in secrets:
        assert secret.encode() not in everything


def private(path, text):
    path.touch(0o600)
    path.write_text(text)
    return str(path)


def test_a_password_over_mutual_tls(lab):
    certificate, key = lab.directory / "cert.pem", lab.directory / "key.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=lab"
    names = "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate
    subprocess.run([need_program("openssl"), *request.split(), *names], check=True)
    url = lab.broker(
        f'authorization {{user: me, password: "{SECRET}", timeout: 30}}\n'
        f'tls {{cert_file: "{certificate}", key_file: "{key}", ca_file: "{certificate}", '
        "verify: true, timeout: 30}"
    ).url()
    login = {"NATS_USER": "me", "NATS_PASSWORD": SECRET}
    tls = {"NATS_CA": str(certificate), "NATS_CERT": str(certificate), "NATS_KEY": str(key)}
    check_round_trip(lab, url, login | tls, SECRET, key.read_text().splitlines()[1], str(key))

    untrusted = cli("status", url, env=os.environ | login, status=1).stderr
    assert "check NATS_CA" in untrusted and untrusted.count("\n") == 1
    wrong = login | tls | {"NATS_PASSWORD": "hunter2"}
    refused = cli("status", url, env=os.environ | wrong, status=1).stderr
    lab.finish(wrong=lab.capture("wrong", f"{url}?timeout=2s", BRIEF, **wrong))
    for said in (refused, lab.said("wrong")):
        assert "refused the credentials" in said
        assert "hunter2" not in said and "Traceback" not in said


def test_a_token_from_a_file(lab):
    url = lab.broker(f'authorization {{token: "{SECRET}", timeout: 30}}').url()
    path = private(lab.directory / "token", f"{SECRET}\r\n")
    check_round_trip(lab, url, {"NATS_TOKEN_FILE": path}, SECRET)
    cli("status", url, "--token-file", path)
    assert "TLS with" in cli("status", f"{url}?tls=true", "--token-file", path, status=1).stderr
    os.chmod(path, 0o644)
    assert "chmod 600" in cli("status", url, "--token-file", path, status=2).stderr


def test_an_nkey(lab):
    nkeys = need_module("nkeys")
    seed = nkeys.encode_seed(os.urandom(32), nkeys.PREFIX_BYTE_USER)
    public = nkeys.from_seed(bytearray(seed)).public_key.decode()
    url = lab.broker(f"authorization {{users: [{{nkey: {public}}}], timeout: 30}}").url()
    path = private(lab.directory / "seed", f"{seed.decode()}\n")
    check_round_trip(lab, url, {"NATS_NKEY": path}, seed.decode())


@pytest.mark.parametrize("verb", [("capture", "--sink"), ("collect", "-o", "x"), ("tail",)])
def test_a_password_in_the_address_is_refused(lab, verb):
    address = f"nats://me:{SECRET}@127.0.0.1:{lab.broker().port}/run"
    said = cli(*verb, address, cwd=lab.directory, status=2).stderr
    assert "NATS_PASSWORD" in said and SECRET not in said
