"""Stand-ins for the outside programs that gpuqual runs."""


def install(state, topology):
    machine = topology.machine
    if machine.host.nvswitches and machine.host.container_gpus is None:
        version = machine.driver.fabric_manager_version or machine.driver.version
        _script(state / "root/usr/bin/nv-fabricmanager", f"echo 'Fabric Manager version is : {version}'")


def _script(path, line):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{line}\n")
    path.chmod(0o755)
