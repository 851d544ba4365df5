"""Real servers and tools, started on loopback."""

import ctypes
import json
import os
import socket
import subprocess
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

import pytest
from pydicom import dcmread

from screening.reports.outputs import encode
from tests.support import needs

_CLONE_NEWNET = 0x40000000
# Or DCMTK, which Orthanc uses too, takes 40 ms over each message.
_NO_DELAY = os.environ | {"TCP_NODELAY": "1"}


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"not true after {seconds} s"
        time.sleep(0.05)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def run(*command, **options):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, errors="replace", **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@contextmanager
def loopback_only():
    """Move this thread, and what it starts, to a network with nothing but loopback."""
    ip = needs.program("ip")
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as home:
        if libc.unshare(_CLONE_NEWNET):
            pytest.skip("needs root, to make a network namespace")
        try:
            run(ip, "link", "set", "lo", "up")
            yield
        finally:
            assert libc.setns(home.fileno(), _CLONE_NEWNET) == 0


@contextmanager
def server(command, port, **options):
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    try:
        wait_for(lambda: is_listening(port))
        yield process
    finally:
        process.terminate()
        process.wait()


def redis(port):
    return server([needs.program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""], port)


class Postgresql:
    """A server's files, on which it can be started again and again."""

    def __init__(self, folder):
        self._port, self._options = free_port(), {"cwd": folder}
        # Without a database.
        self.url = f"postgresql+psycopg://test@127.0.0.1:{self._port}"
        if os.geteuid() == 0:
            self._options["user"] = "postgres"
            run("chown", "postgres", folder)
        initdb = [self._program("initdb"), "--no-sync", "--auth=trust", "--encoding=UTF8", "--username=test", "data"]
        run(*initdb, **self._options)

    @contextmanager
    def running(self):
        where = ["-h", "127.0.0.1", "-p", str(self._port)]
        # -F leaves out fsync, which matters only to a power cut and takes a minute after many tests.
        command = [self._program("postgres"), "-F", "-D", "data", "-k", "", *where]
        with server(command, self._port, **self._options) as process:
            wait_for(lambda: subprocess.run([self._program("pg_isready"), "-q", *where]).returncode == 0)
            try:
                yield process
            finally:
                # Fast shutdown, which does not wait for clients.
                process.send_signal(2)
                process.wait()

    def _program(self, name):
        return needs.program(name, *sorted(Path("/usr/lib/postgresql").glob("*/bin")))


@contextmanager
def postgresql_cluster():
    with tempfile.TemporaryDirectory() as folder:
        yield Postgresql(folder)


@contextmanager
def postgresql():
    """Yields the server's URL, without a database."""
    with postgresql_cluster() as cluster, cluster.running():
        yield cluster.url


@contextmanager
def seaweedfs(folder):
    """Yields a [storage.s3] section. The server has many ports of its own, so start it inside `loopback_only`."""
    keys = {"access_key": "test", "secret_key": "a secret for tests"}
    credentials = [{"accessKey": keys["access_key"], "secretKey": keys["secret_key"]}]
    identity = {"name": "test", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    weed, port = needs.program("weed"), 8333
    options = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=64"]
    options += ["-master.electionTimeout=500ms", "-volume.max=32", "-s3", "-s3.config=s3.json", f"-s3.port={port}"]
    with server([weed, "server", "-dir=.", *options], port, cwd=folder) as process:
        run(weed, "shell", "-master=127.0.0.1:9333", input="s3.bucket.create -name hospital\n", timeout=60)
        try:
            yield {"url": f"http://127.0.0.1:{port}", "bucket": "hospital", **keys}
        finally:
            process.kill()


class Orthanc:
    """It cannot bind to one address, so start it inside `loopback_only`."""

    def __init__(self, folder, listener_port, **more):
        self.http_port, self.port = free_port(), free_port()
        self._config = folder / "orthanc.json"
        settings = {
            "StorageDirectory": str(folder / "orthanc"),
            "IndexDirectory": str(folder / "orthanc"),
            "HttpPort": self.http_port,
            "DicomPort": self.port,
            "DicomAet": "PACS",
            "RemoteAccessAllowed": False,
            "AuthenticationEnabled": False,
            "DicomModalities": {"drscreen": ["DRSCREEN", "127.0.0.1", listener_port]},
            "Plugins": ["/usr/share/orthanc/plugins/libOrthancDicomWeb.so"],
            "SyncStorageArea": False,
            **more,
        }
        self.url = f"http://127.0.0.1:{self.http_port}/dicom-web"
        self._config.write_text(json.dumps(settings))

    def running(self):
        return server([needs.program("Orthanc"), self._config], self.http_port, env=_NO_DELAY)

    def add(self, *datasets):
        for dataset in datasets:
            self.call("/instances", encode(dataset))

    def call(self, path, body=None):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        with opener.open(f"http://127.0.0.1:{self.http_port}{path}", data) as answer:
            return answer.read()

    def ids(self, level):
        return json.loads(self.call(f"/{level}"))

    def objects(self):
        return [dcmread(BytesIO(self.call(f"/instances/{key}/file"))) for key in self.ids("instances")]


def dcmqrscp(folder, port, listener_port):
    """DCMTK's archive, which takes JPEG and cannot convert it. Start it inside `loopback_only`."""
    (folder / "archive").mkdir()
    (folder / "dcmqrscp.cfg").write_text(
        f"NetworkTCPPort = {port}\nMaxPDUSize = 131072\nMaxAssociations = 16\n"
        f"HostTable BEGIN\ndrscreen = (DRSCREEN, 127.0.0.1, {listener_port})\nHostTable END\n"
        "VendorTable BEGIN\nVendorTable END\n"
        f"AETable BEGIN\nPACS {folder / 'archive'} RW (100, 1024mb) ANY\nAETable END\n"
    )
    return server([needs.program("dcmqrscp"), "+xy", "-xy", "-c", folder / "dcmqrscp.cfg"], port, env=_NO_DELAY)


def storescp(folder, port, *options):
    """Start it inside `loopback_only`."""
    return server([needs.program("storescp"), "-od", folder, *options, str(port)], port, env=_NO_DELAY)


def make_certificates(folder):
    """NAME.pem and NAME.key for "ca", for "drscreen" and "pacs", which it signed, and for "stranger"."""
    signed = ["-CA", folder / "ca.pem", "-CAkey", folder / "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    authority = ["-addext", "keyUsage=keyCertSign"]
    for name, options in {"ca": authority, "drscreen": signed, "pacs": signed, "stranger": []}.items():
        files = ["-out", folder / f"{name}.pem", "-keyout", folder / f"{name}.key"]
        names = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
        run(needs.program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-noenc", *names, *files, *options)


def storescu(port, *files, called="DRSCREEN", options=("-xy",)):
    return run(needs.program("storescu"), "-R", *options, "-aet", "CAMERA", "-aec", called, "127.0.0.1", port, *files)
