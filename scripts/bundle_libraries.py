"""Copies the libraries that a wheel needs into its lib/ folder. Usage: bundle_libraries.py LIBHALIDE PACKAGE_FOLDER

This is what auditwheel does to a finished wheel, but as a step of the build it also serves `pip install git+...`. Each
copy gets a name of its own, so that it is never taken for another package's library of that name, nor that for it.
"""

import functools
import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

# Every Linux system has these, and a process must not hold two.
PROVIDED = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|kiln_compiler))\.so")
# The compiler opens these by name when it needs them, so their files keep their names.
OPENED_LATER = ["libxgboost.so.0", "libGraphicsMagick-Q16.so.3"]


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def needed_by(binary: Path) -> list[str]:
    return [name for name in output("patchelf", "--print-needed", binary).split() if not PROVIDED.match(name)]


def binaries_of(package: Path) -> list[Path]:
    return [package / "bin/kiln", *package.glob("*.so"), *package.glob("lib/*.so*")]


@functools.cache
def locate(name: str) -> Path:
    found = re.search(rf"^\s*{re.escape(name)} \(.*x86-64.*\) => (.*)", output("/sbin/ldconfig", "-p"), re.MULTILINE)
    if found is None:
        sys.exit(f"error: the wheel needs {name}, which this system does not have")
    return Path(found[1]).resolve()


def copy_licence(library: Path, folder: Path) -> None:
    if shutil.which("dpkg-query"):
        # dpkg may know it under /lib or under /usr/lib.
        search = ["dpkg-query", "--search", f"*/{library.parent.name}/{library.name}"]
        package = subprocess.run(search, capture_output=True, text=True).stdout.partition(":")[0]
        if (licence := Path("/usr/share/doc", package, "copyright")).is_file():
            folder.mkdir(exist_ok=True)
            shutil.copyfile(licence, folder / package)


def bundle(halide: Path, package: Path) -> None:
    folder = package / "lib"
    for name in OPENED_LATER:
        shutil.copyfile(locate(name), folder / name)
        copy_licence(locate(name), package / "licenses")
    binaries = binaries_of(package)
    new_names: dict[str, str] = {}
    for binary in binaries:  # Grows as libraries are copied.
        for name in needed_by(binary):
            if name in new_names:
                continue
            library = halide if name == halide.name else locate(name)
            digest = hashlib.sha256(library.read_bytes()).hexdigest()[:8]
            new_names[name] = name.replace(".so", f"-{digest}.so", 1)
            binaries.append(Path(shutil.copyfile(library, folder / new_names[name])))
            copy_licence(library, package / "licenses")

    for binary in binaries:
        if binary.name in new_names.values():
            output("patchelf", "--set-soname", binary.name, binary)
        if names := needed_by(binary):
            output(
                "patchelf", *(word for name in names for word in ("--replace-needed", name, new_names[name])), binary
            )
        output("patchelf", "--set-rpath", f"$ORIGIN/{os.path.relpath(folder, binary.parent)}", binary)


if __name__ == "__main__":
    bundle(Path(sys.argv[1]), Path(sys.argv[2]))
