"""hdfs-native at hdfs://sengi, with one file open while three masters are lost."""

import time
from pathlib import Path

import hdfs_native

client = hdfs_native.Client("hdfs://sengi")
with client.create("/written") as file:
    for number in [1, 2, 3]:
        file.write(str(number).encode())
        Path(f"at-{number}").touch()
        while not Path(f"go-{number}").exists():
            time.sleep(0.05)
        client.mkdirs(f"/after/{number}", create_parent=True)
assert len(list(client.list_status("/after"))) == 3
