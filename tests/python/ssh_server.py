"""An OpenSSH server on loopback, with an account, keys and a client configuration of its own."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

USER = "secret.name"
PREFIX = Path(os.environ.get("KILN_OPENSSH", sys.prefix))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def as_an_ordinary_user():
    """A server that runs as root needs an account and a folder that only an installer makes."""
    if os.getuid() != 0:
        return [], os.getuid(), os.getgid()
    prefix = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], check=False).returncode != 0:
        pytest.skip("needs an ordinary user, or user namespaces")
    return prefix, 1000, 1000


@contextmanager
def serve(folder):
    """Gives the port. folder/bin/ssh is a client that knows the server. Each login prints a greeting."""
    if not (PREFIX / "bin/sshd").exists():
        pytest.skip("needs OpenSSH's server")
    prefix, uid, gid = as_an_ordinary_user()
    port = free_port()
    for key in ("host", "user"):
        subprocess.run(
            [PREFIX / "bin/ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / key], check=True
        )
    files = {
        "passwd": f"{USER}:x:{uid}:{gid}::{folder}:/bin/sh",
        "group": f"tuners:x:{gid}:",
        "known_hosts": f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}",
        "login.sh": 'echo "Welcome"; eval "$SSH_ORIGINAL_COMMAND"; status=$?; echo "Goodbye"; exit $status',
        "server": f"""
            ListenAddress 127.0.0.1:{port}
            HostKey {folder}/host
            AuthorizedKeysFile {folder}/user.pub
            AuthenticationMethods publickey
            StrictModes no
            PidFile none
            PerSourcePenalties no
            SshdSessionPath {PREFIX}/libexec/sshd-session
            SshdAuthPath {PREFIX}/libexec/sshd-auth
            SetEnv KILN_CACHE_DIR={folder}/cache
            ForceCommand . {folder}/login.sh""",
        "client": f"""
            IdentityFile {folder}/user
            IdentityAgent none
            GlobalKnownHostsFile none
            UserKnownHostsFile {folder}/known_hosts
            BatchMode yes""",
        "bin/ssh": f'#!/bin/sh\nexec "{PREFIX}/bin/ssh" -F "{folder}/client" "$@"',
    }
    (folder / "bin").mkdir()
    for name, text in files.items():
        (folder / name).write_text(text + "\n")
    (folder / "bin/ssh").chmod(0o755)

    account = [
        f"LD_PRELOAD={PREFIX}/lib/libnss_wrapper.so",
        f"NSS_WRAPPER_PASSWD={folder}/passwd",
        f"NSS_WRAPPER_GROUP={folder}/group",
    ]
    command = [*prefix, "env", *account, PREFIX / "bin/sshd", "-D", "-e", "-f", folder / "server"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("Server listening" in line for line in server.stderr)
            yield port
        finally:
            server.kill()
