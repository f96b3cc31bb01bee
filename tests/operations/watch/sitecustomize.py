"""Note every address that a Python process uses or looks up, and refuse any beyond loopback."""

import os
import sys

LOOPBACK = ("127.0.0.1", "::1", "localhost")


def watch(event, arguments):
    if event in ("socket.connect", "socket.bind", "socket.sendto", "socket.sendmsg"):
        if not isinstance(arguments[1], tuple):
            return  # a Unix socket, or one that is connected already
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host = arguments[0]
    else:
        return
    host = host.decode() if isinstance(host, bytes) else host
    with open(os.environ["WATCH_LOG"], "a") as log:  # noqa: PTH123
        log.write(f"{os.getpid()} {event} {host}\n")
    if host not in LOOPBACK:
        raise OSError(f"{host} is beyond loopback")


sys.addaudithook(watch)
