import re
import signal
import subprocess
import sys

import httpx2

from tests.support.peers import is_listening, wait_for


def test_the_demo_can_stay_up_to_show_its_worklist_and_leaves_nothing_behind(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    command, said = [sys.executable, "-m", "drscreen", "demo", "--keep-running"], tmp_path / "said"
    with said.open("w") as file, subprocess.Popen(command, cwd=tmp_path, stdout=file, stderr=file) as demo:
        try:
            wait_for(lambda: "Ctrl-C" in said.read_text() or demo.poll() is not None, seconds=180)
            address, port, password = re.search(r"Open (\S+:(\d+)) .* password (\S+)", said.read_text()).groups()
            with httpx2.Client(base_url=address, follow_redirects=True, trust_env=False, timeout=60) as browser:
                token = re.search(r'name="form_token" value="(\w+)"', browser.get("/").text)[1]
                page = browser.post("/login", data={"form_token": token, "name": "demo", "password": password}).text
                assert re.findall(r"DEMO-\d", page) == ["DEMO-2", "DEMO-3", "DEMO-1"]
                assert browser.get("/readyz").status_code == 200
        finally:
            demo.send_signal(signal.SIGTERM)
    assert (demo.returncode, is_listening(int(port)), list(scratch.rglob("*.sqlite"))) == (0, False, [])
    assert not re.search("Traceback|set-up", said.read_text())
