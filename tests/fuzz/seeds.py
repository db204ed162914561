"""Writes a first few inputs for each fuzzer into the folder that is given."""

import io
import json
import re
import struct
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]


def hlo():
    for path in ROOT.glob("examples/**/*.hlo"):
        yield path.read_bytes()
    for path in ROOT.glob("tests/programs/*.py"):
        for text in re.findall(r'"""(.*?)"""', path.read_text(), re.DOTALL):
            if "ENTRY" in text:
                yield text.encode()


def npz():
    for dtype in ["?", "i1", ">i4", "i8", "u8", "f2", "f4", ">f8", "c8", "c16", "V2"]:
        for save in [np.save, np.savez, np.savez_compressed]:
            file = io.BytesIO()
            save(file, np.ones((2, 1, 3), dtype, order="F" if "8" in dtype else "C"))
            yield file.getvalue()


def rank_table():
    ranks = [{"rank_id": str(i), "device_id": i, "host_port": "7", "port": 7} for i in (1, 0)]
    instance = {"server_id": "::1", "devices": [{"device_id": "0"}, {"device_id": "1"}]}
    for table in [
        {"version": "1.0", "server_list": [{"server_id": "a", "host_ip": "b", "device": ranks}]},
        {"collective_id": 1, "master_port": "9", "node_list": [{"node_addr": "a", "ranks": ranks}]},
        {"status": "completed", "group_list": [{"instance_list": [instance]}]},
        {"status": "initializing"},
    ]:
        yield json.dumps(table).encode()


def coordinator():
    yield struct.pack("<Ii", 3, -1) + b"key"
    yield struct.pack("<Ii", 3, 3) + b"keyone" + struct.pack("<Ii", 1, 2) + b"kno"


for seeds in (hlo, npz, rank_table, coordinator):
    folder = Path(sys.argv[1], seeds.__name__)
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds()):
        (folder / f"seed{number}").write_bytes(seed)
