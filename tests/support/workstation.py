"""A laptop whose daemon runs jobs on a workstation, with the local back end over SSH."""

from tests.support.daemon import eventually


class Workstation:
    """`laptop` is a folder where the client runs, and `home` is the login's home on the workstation."""

    def __init__(self, daemon, ssh_server, folder):
        self.daemon, self.client, self.home = daemon, daemon.client, ssh_server.home
        self.laptop = folder / "laptop"
        self.laptop.mkdir()
        self._keys = ['scheduler = "local"', 'ssh = "box"', f'ssh_config = "{ssh_server.ssh_config}"', "cpus = 4"]

    async def start(self, *lines):
        """Starts the daemon anew, with these further lines after its source's keys."""
        await self.daemon.stop()
        await self.daemon.start_with("\n".join(["[sources.box]", *self._keys, *lines]))

        async def is_up():
            return (await self.daemon.source()).status == "up"

        await eventually(is_up, 60)

    async def run(self, script, **options):
        """Runs a shell script as a job, and returns the jobs when they have ended."""
        submitted = await self.client.submit("sh", "-c", script, **options)
        return await self.client.wait(submitted.ids, timeout=60)
