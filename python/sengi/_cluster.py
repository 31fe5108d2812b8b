"""A cluster of real processes in a temporary folder."""

import json
import os
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from importlib import metadata
from typing import Self


class CommandError(RuntimeError):
    """A sengi command has failed. The message is what it wrote to stderr."""


class Cluster:
    """Runs within a `with` block, on free ports of 127.0.0.1. Its files go when the block ends."""

    def __init__(self, nodes: int = 3, settings: Mapping[str, str] | None = None) -> None:
        self._options = [f"--nodes={nodes}"]
        for name, value in (settings or {}).items():
            self._options.append(f"-D{name}={value}")
        self._address: str | None = None
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        if self._address is not None:
            raise RuntimeError("the cluster is running already")
        with ExitStack() as cleanup:
            folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="sengi-"))
            place = f"--dir={folder}/cluster"
            # A start that fails may leave some daemons up, or may not have made the folder.
            cleanup.callback(_execute, ["cluster", "stop", place])
            _output_of(["cluster", "start", place, "--port=0", *self._options])
            status = json.loads(_output_of(["cluster", "status", place, "--json"]))
            self._address = status["namenode"]
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._address = None
        self._cleanup.close()

    @property
    def hdfs_url(self) -> str:
        """For Spark, hdfs-native, deltalake and other clients of Hadoop RPC."""
        return f"hdfs://{self._running_address()}"

    @property
    def http_url(self) -> str:
        """For WebHDFS and the console."""
        return f"http://{self._running_address()}"

    def run(self, *arguments: str | os.PathLike[str]) -> str:
        """Runs `sengi ARGUMENTS` on this cluster, and returns its stdout."""
        return _output_of([os.fspath(argument) for argument in arguments], self._running_address())

    def _running_address(self) -> str:
        if self._address is None:
            raise RuntimeError("the cluster runs only within a `with` block")
        return self._address


def _program() -> str:
    """The binary that came with this package, whose folder need not be on PATH."""
    for file in metadata.files("sengi") or []:
        if file.name == "sengi":
            return str(file.locate())
    raise FileNotFoundError("the package sengi has lost its binary; install it again")


def _execute(arguments: list[str], address: str | None = None) -> subprocess.CompletedProcess[str]:
    environment = dict(os.environ)
    # These would belong to another cluster.
    for name in ["SENGI_CLUSTER", "SENGI_MASTERS", "SENGI_CA", "SENGI_TOKEN"]:
        environment.pop(name, None)
    if address is not None:
        environment["SENGI_CLUSTER"] = address
    return subprocess.run(
        [_program(), *arguments],
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="surrogateescape",
        check=False,
    )


def _output_of(arguments: list[str], address: str | None = None) -> str:
    finished = _execute(arguments, address)
    if finished.returncode != 0:
        raise CommandError(finished.stderr.strip() or f"sengi ended with status {finished.returncode}")
    return finished.stdout
