"""Listen on a port."""

import socket

from screening.errors import ConfigError

# The usual queue of five makes a burst of callers wait for seconds.
BACKLOG = 256


def open_door(host: str, port: int) -> socket.socket:
    """Several processes may accept on it. It never blocks, as another may have taken the caller."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        door = socket.create_server((host, port), family=family, backlog=BACKLOG, dualstack_ipv6=host == "::")
    except OSError as error:
        raise ConfigError(f"cannot listen on {host}:{port}: {error.strerror}") from error
    door.setblocking(False)
    return door
