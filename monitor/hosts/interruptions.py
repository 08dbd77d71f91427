"""Notices that this machine has been suspended, or has changed its network."""

import asyncio
import contextlib
import socket
import time
from collections.abc import AsyncGenerator
from typing import Literal

TICK_SECONDS = 1
# In a suspend the wall clock goes on, and the one that `sleep` uses does not.
_SUSPEND_SECONDS = 5
# Linux's RTMGRP_IPV4_IFADDR and RTMGRP_IPV6_IFADDR.
_NETLINK_ADDRESS_GROUPS = 0x10 | 0x100
# The fourth byte of a message from the routing socket of macOS: RTM_NEWADDR and RTM_DELADDR.
_BSD_ADDRESS_MESSAGES = (b"\x0c", b"\x0d")


async def interruptions() -> AsyncGenerator[Literal["suspend", "network"], None]:
    """Yields within a second of each resume, and of each time that this machine gains or loses an address."""
    with contextlib.ExitStack() as stack:
        routing = None
        # Without it, a change of network is noticed as any other silence is.
        with contextlib.suppress(OSError):
            routing = stack.enter_context(_routing_socket())
        while True:
            before = time.time()
            await asyncio.sleep(TICK_SECONDS)
            is_new_network = routing is not None and _has_address_changed(routing)
            if time.time() - before > TICK_SECONDS + _SUSPEND_SECONDS:
                yield "suspend"
            elif is_new_network:
                yield "network"


def _routing_socket() -> socket.socket:
    """Returns a socket on which the kernel reports changes of this machine's addresses. Nothing is sent on it."""
    # On Linux, AF_ROUTE is another name for netlink.
    routing = socket.socket(socket.AF_ROUTE, socket.SOCK_RAW)
    routing.setblocking(False)
    if hasattr(socket, "AF_NETLINK"):
        routing.bind((0, _NETLINK_ADDRESS_GROUPS))
    return routing


def _has_address_changed(routing: socket.socket) -> bool:
    has_changed = False
    with contextlib.suppress(OSError):
        while message := routing.recv(4096):
            has_changed |= hasattr(socket, "AF_NETLINK") or message[3:4] in _BSD_ADDRESS_MESSAGES
    return has_changed
