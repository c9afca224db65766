"""On PYTHONPATH, this takes from Python what macOS lacks: names, and hoplab's sight of /proc and /sys."""

import errno
import fcntl
import mmap
import os
import re
import select
import socket
import sys

LINUX_ONLY = {
    os: r"sched_(?!yield|get_priority).*|SCHED_BATCH|memfd_create|pidfd_open|eventfd.*|pipe2|splice|SPLICE_.*"
    r"|O_TMPFILE|O_PATH|posix_f.*|copy_file_range|getrandom|[gs]etres[ug]id",
    select: r"POLLRDHUP|epoll",
    socket: r"TCP_INFO|TCP_USER_TIMEOUT|TCP_QUICKACK|TCP_CORK|SO_PEERCRED|MSG_MORE",
    mmap: r"MADV_REMOVE|MADV_HUGEPAGE|MAP_POPULATE",
    fcntl: r"F_[GS]ETPIPE_SZ",
}


def hide_special_files(event, arguments):
    if event == "open" and str(arguments[0]).startswith(("/proc/", "/sys/")):
        frame = sys._getframe(1)
        while frame.f_globals["__name__"].startswith("pathlib"):
            frame = frame.f_back
        if frame.f_globals["__name__"].startswith("hoplab."):  # psutil has its own ways on macOS.
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), arguments[0])


for module, pattern in LINUX_ONLY.items():
    for name in filter(re.compile(pattern).fullmatch, dir(module)):
        delattr(module, name)
sys.addaudithook(hide_special_files)
