"""Tokens and TLS, with files as operators make them."""

import subprocess

import pytest

import tensord as td

RED = "red-0123456789abcdef"
BLUE = "Ymx1ZS8rMDEyMzQ1Njc4OQ=="
SESSION = ["--session", "0123456789abcdef"]


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pki")

    def issue(name, subject, ca=None, alternative=None):
        command = (
            f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj {subject}"
        )
        command += f" -keyout {name}.key -out {name}.pem"
        command += f" -CA {ca}.pem -CAkey {ca}.key" if ca else ""
        command += f" -addext subjectAltName={alternative}" if alternative else ""
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)

    issue("ca", "/CN=ca")
    issue("other-ca", "/CN=other")
    issue("server", "/CN=server", "ca", "IP:127.0.0.1")
    issue("red", "/CN=red", "ca", "URI:spiffe://example/a")
    issue("red-renewed", "/CN=red", "ca", "URI:spiffe://example/a")
    issue("other-subject", "/CN=blue", "ca", "URI:spiffe://example/a")
    issue("other-name", "/CN=red", "ca", "URI:spiffe://example/b")
    issue("forged", "/CN=red", "other-ca", "URI:spiffe://example/a")
    return folder


def tls(pki):
    return f"--tls-cert={pki}/server.pem", f"--tls-key={pki}/server.key"


def holder(pki, name):
    return f"--client-cert={pki}/{name}.pem", f"--client-key={pki}/{name}.key"


@pytest.mark.parametrize(
    "text, encoding",
    [
        (f"red {RED}\nblue {BLUE}\n", "utf-8"),
        (f"red {RED}\r\n\r\nblue {BLUE}", "utf-8-sig"),
        (f"# who, and the token\n  équipe-rouge\t{RED}  # until May\n \nblue   {BLUE} \n", "utf-8"),
    ],
)
def test_token_files(serve, ctl, env, tmp_path, text, encoding):
    (tmp_path / "tokens").write_bytes(text.encode(encoding))
    (tmp_path / "mine").write_bytes(f"{BLUE}\r\n".encode(encoding))
    server = serve(f"--tokens={tmp_path}/tokens", "--log-level=debug")
    env["TENSORD_SERVER"] = server.address
    assert "TENSORD_TOKEN" in ctl("info", fails=1)
    assert ctl("health") == "SERVING\n"
    env["TENSORD_TOKEN"] = RED + "x"
    assert "not one of this server's" in ctl("info", fails=1)
    ctl("info", "--token-file", "mine")
    env["TENSORD_TOKEN"] = RED
    session = ctl("open").strip()
    assert "no session" in ctl("list", "--session", session, "--token-file", "mine", fails=1)
    log = server.stop()
    assert '"tenant":"blue"' in log and "CREDENTIALS" in log
    assert RED not in log and BLUE not in log and session not in log


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"", "no tokens"),
        (f"# red {RED}".encode(), "no tokens"),
        (RED.encode(), "line 1 has 1 word"),
        (f"red:{RED}".encode(), "line 1 has 1 word"),
        (f"\nteam red {RED}".encode(), "line 2 has 3 words"),
        (f"{RED} red".encode(), "line 1: a token has 16"),
        (f"{RED}{RED} search-team-production".encode(), "name comes first"),
        (f'red "{RED}"'.encode(), "no quotes"),
        (f"red {RED}\nblue {RED}".encode(), "line 2 repeats"),
        (f"red {RED}".encode("utf-16"), "UTF-8"),
        (None, "No such file"),
    ],
)
def test_a_bad_token_file_stops_the_start_and_is_not_shown(serve, tmp_path, content, cause):
    if content is not None:
        (tmp_path / "tokens").write_bytes(content)
    log = serve(f"--tokens={tmp_path}/tokens").stop()
    assert cause in log and "tokens" in log and RED not in log


def test_tls(serve, ctl, env, pki):
    env["TENSORD_SERVER"] = serve(*tls(pki)).address
    assert ctl("run", "add", "1", "2", f"--tls-ca={pki}/ca.pem") == "int64[]\n3\n"
    for flags in [], ["--tls"], [f"--tls-ca={pki}/other-ca.pem"]:
        assert "--tls" in ctl("health", *flags, fails=1)
    assert "with a certificate" in ctl("health", f"--tls-ca={pki}/ca.key", fails=1)


def test_each_certificates_holder_is_a_tenant(serve, ctl, env, pki):
    env["TENSORD_SERVER"] = serve(*tls(pki), f"--tls-client-ca={pki}/ca.pem").address
    env["TENSORD_TLS_CA"] = f"{pki}/ca.pem"
    ctl("open", SESSION[1], *holder(pki, "red"))
    ctl("list", *SESSION, *holder(pki, "red-renewed"))
    for name in "other-subject", "other-name":
        assert "no session" in ctl("list", *SESSION, *holder(pki, name), fails=1)
    for flags in [], holder(pki, "forged"):
        assert "--client-cert" in ctl("list", *SESSION, *flags, fails=1)


def test_with_both_the_token_is_needed_too(serve, ctl, env, pki, tmp_path):
    (tmp_path / "tokens").write_text(f"red {RED}")
    flags = *tls(pki), f"--tls-client-ca={pki}/ca.pem", f"--tokens={tmp_path}/tokens"
    env |= {"TENSORD_SERVER": serve(*flags).address, "TENSORD_TLS_CA": f"{pki}/ca.pem"}
    assert "needs a token" in ctl("info", *holder(pki, "red"), fails=1)
    env["TENSORD_TOKEN"] = RED
    ctl("info", fails=1)
    ctl("info", *holder(pki, "red"))


def test_pem_files_from_windows(serve, ctl, pki, tmp_path):
    for name in "server.pem", "server.key", "ca.pem":
        (tmp_path / name).write_text((pki / name).read_text(), "utf-8-sig", newline="\r\n")
    ctl("health", "--tls-ca=ca.pem", "--server", serve(*tls(tmp_path)).address)


@pytest.mark.parametrize(
    "cert, key, ca, cause",
    [
        ("server.key", "server.pem", "ca.pem", "server.key is not a PEM certificate"),
        ("server.pem", "red.key", "ca.pem", "red.key is not the unencrypted PEM key of"),
        ("server.pem", "server.key", "ca.key", "ca.key is not a PEM certificate"),
        ("server.pem", "missing", "ca.pem", "No such file"),
    ],
)
def test_bad_tls_files_stop_the_start(serve, pki, cert, key, ca, cause):
    flags = f"--tls-cert={pki}/{cert}", f"--tls-key={pki}/{key}", f"--tls-client-ca={pki}/{ca}"
    assert cause in serve(*flags).stop()


def test_an_open_address_needs_credentials_or_insecure(run, pki):
    def start(*flags):
        # With no such instruction set, one that gets past the flags ends before it listens.
        return run("tensord", "--listen=0.0.0.0:0", "--instruction-set=none", *flags)

    for flags in [], tls(pki), ["--tokens=t"]:
        assert start(*flags).returncode == 2 and b"--insecure" in start(*flags).stderr
    assert start("--insecure", "--tokens", "").returncode == 2
    blank = run("env", "TENSORD_TOKENS=", "tensord", "--instruction-set=none")
    assert blank.returncode == 2 and b"TENSORD_TOKENS" in blank.stderr
    assert start(f"--tls-client-ca={pki}/ca.pem").returncode == 2
    for flags in (
        ["--insecure"],
        ["--tokens=t", "--insecure"],
        ["--tokens=t", *tls(pki)],
        [*tls(pki), f"--tls-client-ca={pki}/ca.pem"],
    ):
        assert start(*flags).returncode == 1


def test_clients_send_a_token_in_the_clear_beyond_loopback_only_if_told(
    serve, ctl, env, tmp_path, monkeypatch
):
    (tmp_path / "tokens").write_text(f"red {RED}")
    port = serve(f"--tokens={tmp_path}/tokens").address.rpartition(":")[2]
    # The system takes this to loopback, but it is not one of loopback's addresses.
    env |= {"TENSORD_SERVER": (address := f"0.0.0.0:{port}"), "TENSORD_TOKEN": RED}
    assert "unencrypted" in ctl("info", fails=1)
    ctl("info", "--insecure")
    ctl("info", f"--server=localhost:{port}")
    env["TENSORD_INSECURE"] = "1"
    ctl("info")

    with pytest.raises(PermissionError, match="unencrypted"):
        td.connect(address, token=RED)
    td.connect(address, token=RED, insecure=True).close()
    td.connect(f"localhost:{port}", token=RED).close()
    monkeypatch.setenv("TENSORD_INSECURE", "1")
    td.connect(address, token=RED).close()
