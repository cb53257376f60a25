"""Runs each engine in a process of its own, since an engine's plugins and settings are the whole process's."""

import logging
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor

import psutil


def in_new_process(environment, function, *arguments):
    """The function's result, and what our adapters logged. Its module is imported once, for all the processes."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([function.__module__])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(_logged, environment, function, *arguments).result(timeout=1800)


def _logged(environment, function, *arguments):
    os.environ.update(environment)
    # A file, which the engine's own processes can write too.
    with tempfile.NamedTemporaryFile("r") as log:
        logging.getLogger("torch_specops").addHandler(logging.FileHandler(log.name))
        return function(*arguments), log.read().splitlines()


def require_loopback():
    """Of this process and those that it started."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [each for process in processes for each in process.net_connections()]
    listening = {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}
    assert listening <= {"127.0.0.1"}, f"the engine listens on {listening}"
