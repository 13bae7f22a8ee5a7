"""Getting into a cluster's Valkey: URLs, passwords and TLS."""

import subprocess

import pytest
from clusters import PASSWORD, Cluster, free_port, tool
from program import BAD_INPUT
from serving import SMALL, until


def refusal(tandem, *arguments):
    return tandem.run(*arguments, "--model=miniature", status=BAD_INPUT).stderr


@pytest.mark.parametrize(
    ("url", "reason"),
    [
        ("127.0.0.1", "no URL"),
        ("http://:secret@127.0.0.1", "does not begin with valkey://"),
        ("valkey://:secret@127.0.0.1:port", "no URL"),
        ("valkey://:secret@127.0.0.1/first", "number of a database"),
        ("valkey://:secret@127.0.0.1?cacert=ca.pem", "only for TLS"),
        ("valkeys://:secret@127.0.0.1?password=secret", "only cacert=, cert= and key="),
        ("valkeys://:secret@127.0.0.1?cacert=absent.pem", "absent.pem"),
    ],
)
def test_a_bad_url_is_explained_and_never_quoted(tandem, url, reason):
    message = refusal(tandem, "worker", f"--queue={url}")
    assert reason in message
    assert "secret" not in message


def test_a_queue_is_needed(tandem):
    assert "--queue is missing" in refusal(tandem, "worker")
    assert "give a --queue" in refusal(tandem, "serve", "--devices=none")


def test_a_missing_model_or_device_is_refused_at_once(cluster, tandem):
    options = [f"--queue={cluster.url()}", "--devices=none"]
    assert "is for a server" in refusal(tandem, "worker", *options)
    options += ["--model=./absent", "--data-dir=data", "--port=0"]
    assert "./absent" in tandem.run("serve", *options, status=BAD_INPUT).stderr


def test_a_wrong_password_or_database_is_refused_at_once(cluster, tandem):
    bare = f"valkey://127.0.0.1:{cluster.valkey.port}"
    assert "TANDEM_QUEUE_PASSWORD" in refusal(tandem, "worker", f"--queue={bare}")
    wrong = tandem.with_environment(TANDEM_QUEUE_PASSWORD="guess")
    assert "WRONGPASS" in refusal(wrong, "serve", f"--queue={bare}", "--data-dir=data", "--port=0")
    right = tandem.with_environment(TANDEM_QUEUE_PASSWORD=PASSWORD)
    assert "choose another database" in refusal(right, "worker", f"--queue={bare}/99")


def test_a_database_has_one_server_and_a_user_needs_only_tandems_keys(cluster, tandem):
    cluster.valkey.call("ACL", "SETUSER", "tandem", "on", ">own", "~tandem:*", "+@stream", "+@connection")
    cluster.valkey.call("ACL", "SETUSER", "tandem", "+get", "+set", "+expire")
    url = f"valkey://tandem:own@127.0.0.1:{cluster.valkey.port}/1"
    server = cluster.serve(url=url)
    cluster.join("only", url=url)
    assert cluster.makers(server.submit(SMALL)) == ["only"]
    assert "is using it" in refusal(tandem, "serve", f"--queue={url}", "--data-dir=data", "--port=0")
    apart = tandem.with_environment(TANDEM_QUEUE_PASSWORD="own")
    assert "is using it" in refusal(apart, "serve", f"--queue={url.replace(':own', '')}", "--data-dir=data", "--port=0")
    assert cluster.valkey.call("DBSIZE") == 0


def test_tls_checks_both_ends(tmp_path, tandem):
    cert, key, port = tmp_path / "cert.pem", tmp_path / "key.pem", free_port()
    command = [tool("openssl"), "req", "-x509", "-newkey", "ed25519", "-noenc", "-keyout", key, "-out", cert]
    subprocess.run([*command, "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"], check=True)
    options = ["--tls-port", port, "--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", cert]
    url = f"valkeys://{PASSWORD.replace(' ', '%20')}@127.0.0.1:{port}"
    files = f"?cacert={cert}&cert={cert}&key={key}"
    with Cluster(tmp_path, *options) as cluster:
        assert "is not trusted" in refusal(tandem, "worker", f"--queue={url}")
        assert "another name" in refusal(tandem, "worker", f"--queue={url.replace('127.0.0.1', 'localhost')}{files}")
        server = cluster.serve(url=url + files)
        mistaken = {
            "cert= and key=": cluster.join("stranger", url=f"{url}?cacert={cert}"),
            "write valkeys://": cluster.join("plain", url=url.replace("valkeys", "valkey")),
            "write valkey://": cluster.join("eager", url=cluster.url().replace("valkey", "valkeys")),
        }
        cluster.join("member", url=url + files)
        assert cluster.makers(server.submit(SMALL | {"size": "256x256", "count": 2})) == ["member"] * 2
        assert cluster.workers() == {"member": "ready"}
        until(lambda: all(advice in worker.log.read_text() for advice, worker in mistaken.items()))
