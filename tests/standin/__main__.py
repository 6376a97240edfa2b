"""python -m tests.standin MACHINE [SETTING...] -- COMMAND...

Runs a command on a stand-in machine: a name from tests/standin/machines, or the path of a machine or fault file.
A setting is a line of TOML, such as gpus=2 or gpu.1.trained_lanes=8. {root} in the command is the host tree.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec

from tests.standin import install
from tests.standin.machine import merged


def main(arguments):
    if "--" not in arguments[1:-1]:
        return __doc__
    name, *settings = arguments[: arguments.index("--")]
    command = arguments[arguments.index("--") + 1 :]
    description = msgspec.toml.decode(Path(name).read_bytes()) if name.endswith(".toml") else {"base": name}
    description = merged(description.get("machine", description), msgspec.toml.decode("\n".join(settings)))
    with tempfile.TemporaryDirectory() as folder:
        node = install(description.pop("base"), folder, **description)
        return subprocess.call([word.replace("{root}", str(node.root)) for word in command], env=node.environment)


sys.exit(main(sys.argv[1:]))
