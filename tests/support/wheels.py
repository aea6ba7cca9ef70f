"""Small wheels that surround the real TransferQueue, so that nothing large is installed."""

import base64
import hashlib
import zipfile

# As in verl 0.9.1, whose other extras include this one.
VERL_REQUIRES = 'Provides-Extra: verl-core\nRequires-Dist: TransferQueue>={}; extra == "verl-core"\n'
ORIGINAL_REQUIRES = [
    "hydra_core",
    "msgspec",
    "numpy",
    "omegaconf",
    "prometheus_client",
    "psutil",
    "pyzmq",
    "tensordict",
]


def read_files(wheel, folder):
    """The files under this folder of the wheel, by their paths from there."""
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if name.startswith(folder)]
        return {name.removeprefix(folder): archive.read(name) for name in names}


def write_wheel(folder, name, version, files=(), metadata=""):
    info = f"{name}-{version}.dist-info"
    files = dict(files) | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}".encode(),
        f"{info}/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    wheel = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        record = ""
        for path, content in files.items():
            archive.writestr(path, content)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
            record += f"{path},sha256={digest},{len(content)}\n"
        archive.writestr(f"{info}/RECORD", f"{record}{info}/RECORD,,\n")
    return wheel


def write_package(folder, name, version, files):
    """A wheel that owns the folder `transfer_queue`."""
    return write_wheel(folder, name, version, {f"transfer_queue/{path}": content for path, content in files.items()})


def write_surroundings(folder):
    for name in [*ORIGINAL_REQUIRES, "cloudpickle"]:
        write_wheel(folder, name, "99")
    write_wheel(folder, "ray", "99", metadata="Provides-Extra: default\n")
    write_wheel(folder, "verl", "0.9.1", metadata=VERL_REQUIRES.format("0.1.10"))
