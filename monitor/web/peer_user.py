"""Asks Linux which user is at the other end of a TCP connection on loopback."""

import socket
import struct
import sys

# From linux/netlink.h, sock_diag.h and inet_diag.h.
_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST = 1
_HEADER = struct.Struct("=IHH8x")
_ANY_STATE = _NO_COOKIE = b"\xff" * 4
_UID_OFFSET = _HEADER.size + 64


def peer_uid(peer: tuple[str, int], ours: tuple[str, int]) -> int | None:
    """Returns the user who has the socket that connects `peer` to `ours`, or None if the system does not say."""
    if sys.platform != "linux":
        return None
    ends = struct.pack("!HH16s16s4x", peer[1], ours[1], socket.inet_aton(peer[0]), socket.inet_aton(ours[0]))
    question = bytes([socket.AF_INET, socket.IPPROTO_TCP, 0, 0]) + _ANY_STATE + ends + 2 * _NO_COOKIE
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            kernel.send(_HEADER.pack(_HEADER.size + len(question), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST) + question)
            answer = kernel.recv(4096, socket.MSG_DONTWAIT)
    except OSError:
        return None
    is_found = _HEADER.unpack_from(answer)[1] == _SOCK_DIAG_BY_FAMILY
    return int(struct.unpack_from("=I", answer, _UID_OFFSET)[0]) if is_found else None
