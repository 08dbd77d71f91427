"""An SSH server in the test process, which runs commands on this machine as sshd would."""

import asyncio
import contextlib
import os

import asyncssh

from tests.support.daemon import run_command


class SshServer:
    """Serves SSH on loopback. With `arguments`, `jobtrail run` reaches it as the host `box`.

    Each login runs `shell` in the folder `home`, with the variables in `env` added.
    """

    def __init__(self, folder):
        self.folder = folder
        self.ssh_config = folder / "ssh_config"
        self.home = folder / "home"
        self.home.mkdir(parents=True)
        self.shell = "/bin/sh"
        self.env = {}
        self.key, self.host_key = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
        self.arguments = ("--ssh", "box", "--ssh-config", self.ssh_config)
        self.port = 0
        self.logins_tried = self.sessions = 0
        self.connections = []
        # If it takes them, each login by password or keyboard-interactive is noted, and refused.
        self.takes_passwords, self.prompted_logins = False, []
        self._listener = None
        self._processes = set()

    async def start(self, **options):
        server = self

        class Callbacks(asyncssh.SSHServer):
            def connection_made(self, connection):
                server.connections.append(connection)

            def begin_auth(self, username):
                server.logins_tried += 1
                return True

            def password_auth_supported(self):
                return server.takes_passwords

            kbdint_auth_supported = password_auth_supported

            def validate_password(self, *_):
                server.prompted_logins.append("password")
                return False

            def get_kbdint_challenge(self, *_):
                server.prompted_logins.append("keyboard-interactive")
                return False

            def connection_requested(self, host, port, *_):
                return host == "127.0.0.1"

        self._listener = await asyncssh.listen(
            "127.0.0.1",
            self.port,
            server_factory=Callbacks,
            server_host_keys=[self.host_key],
            encoding=None,
            authorized_client_keys=asyncssh.import_authorized_keys(self.key.export_public_key().decode()),
            process_factory=self._run,
            reuse_address=True,
            config=None,
            **options,
        )
        if not self.port:
            self.port = self._listener.get_port()
            self._write_client_files()
        return self

    async def stop(self):
        """Stops listening, cuts its connections and ends their commands. A new start has the same port."""
        self._listener.close()
        for connection in self.connections:
            connection.abort()
        for process in list(self._processes):
            # Its whole session, as a script has a process group of its own, and may still be forking.
            while process in self._processes:
                await run_command("pkill", "-KILL", "--session", process.pid)
                await asyncio.sleep(0.01)

    def _write_client_files(self):
        self.key.write_private_key(self.folder / "key")
        (self.folder / "key").chmod(0o600)
        (self.folder / "known_hosts").write_bytes(b"[127.0.0.1]:%d %s" % (self.port, self.host_key.export_public_key()))
        self.ssh_config.write_text(
            f"Host box\n  HostName 127.0.0.1\n  Port {self.port}\n  IdentityFile {self.folder}/key\n"
            f"  UserKnownHostsFile {self.folder}/known_hosts\n"
        )

    async def _run(self, session):
        self.sessions += 1
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            self.shell,
            "-c",
            session.command,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            cwd=self.home,
            env=os.environ | {"HOME": str(self.home), "SHELL": self.shell} | self.env,
            start_new_session=True,
        )
        self._processes.add(process)

        async def copy(source, target, close=lambda: None):
            with contextlib.suppress(OSError, asyncssh.Error):
                while data := await source.read(65536):
                    # What nobody takes is still read, as waiting for a process also waits for the end of its output.
                    with contextlib.suppress(OSError, asyncssh.Error):
                        target.write(data)
                        await target.drain()
            close()

        feeding = asyncio.create_task(copy(session.stdin, process.stdin, process.stdin.close))
        try:
            await asyncio.gather(copy(process.stdout, session.stdout), copy(process.stderr, session.stderr))
            session.exit(await process.wait() & 0xFF)
        finally:
            feeding.cancel()
            self._processes.discard(process)
