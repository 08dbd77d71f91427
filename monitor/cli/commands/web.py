"""`jobtrail web`."""

import asyncio
import getpass
import os
import socket
import sys
import tempfile
import threading
import webbrowser
from pathlib import Path
from urllib.parse import urlsplit

import click

from monitor.cli import render
from monitor.cli.options import socket_option


@click.command(epilog="Example: jobtrail web --read-only")
@click.option(
    "--port", type=click.IntRange(0, 65535), metavar="N", help="The port. Default: 8742, or any that is free."
)
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@click.option("--read-only", is_flag=True, help="Offer no way to hold, release, remove or rerun jobs.")
@socket_option
def web(port: int | None, no_browser: bool, read_only: bool, socket: str | None) -> None:
    """Open a live page on your jobs in the browser, and serve it until Ctrl-C.

    The address that it prints has a token, which is the key to the page.
    """
    from monitor.cli.long_running import run_until_stopped

    run_until_stopped(show_page(socket, port, open_browser=not no_browser, read_only=read_only))


async def show_page(
    daemon_socket: str | os.PathLike[str] | None,
    port: int | None = None,
    open_browser: bool = True,
    read_only: bool = False,
) -> None:
    """Serves the page until it is cancelled. Prints its address, and opens the browser or says how to reach it."""
    from monitor.web.server import serve

    async with serve(daemon_socket, port, read_only) as url:
        with tempfile.TemporaryDirectory(prefix="jobtrail-web-") as private_folder:
            print(url, flush=True)
            if "SSH_CONNECTION" in os.environ:
                render.warn(f"On your own machine, run `{_tunnel_command(url)}`, and then open that address there.")
            elif open_browser and _has_browser():
                _open_browser(url, Path(private_folder))
            render.warn("Whoever has that address can use the page as you. Press Ctrl-C to stop serving it.")
            await asyncio.Event().wait()


def _tunnel_command(url: str) -> str:
    """Names this very machine, as the name that the user logged in by may stand for several."""
    address = urlsplit(url)
    return f"ssh -N -L {address.port}:{address.netloc} {getpass.getuser()}@{socket.getfqdn()}"


def _has_browser() -> bool:
    """With no display, Python would start a text browser in this terminal."""
    return sys.platform == "darwin" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))


def _open_browser(url: str, private_folder: Path) -> None:
    """Opens a file that leads to the address, as every user of the machine can read a browser's command line."""
    path = private_folder / "open.html"
    path.touch(0o600)
    path.write_text(f'<!DOCTYPE html><title>jobtrail</title><meta http-equiv="refresh" content="0; url={url}">')
    # Some browsers return only when they are closed.
    threading.Thread(target=webbrowser.open, args=[path.as_uri()], daemon=True).start()
