"""Lets a wheel's binaries load on the oldest system of its tag. Usage: backport_imports.py TAG PACKAGE_FOLDER

The linker binds each import to the newest version on the build machine, such as dlopen@GLIBC_2.34, and an older system
refuses a binary that names that version. This takes the versions that TAG does not allow off the imports. Each is then
answered by the system's library if that has the name at all, and else by libkiln_backports.so. An import that neither
would answer fails the build.
"""

import functools
import importlib.resources
import json
import struct
import sys
from collections import defaultdict
from pathlib import Path
from typing import BinaryIO

from bundle_libraries import binaries_of, locate, output
from elftools.elf.elffile import ELFFile

BACKPORTS = "libkiln_backports.so"
# The structures of a 64-bit ELF file: Elf64_Verneed, Elf64_Vernaux and Elf64_Dyn.
LIBRARY, VERSION, DYNAMIC = struct.Struct("<HHIII"), struct.Struct("<IHHII"), struct.Struct("<qQ")
DT_NEEDED, DT_VERNEEDNUM = 1, 0x6FFFFFFF
SH_INFO_OFFSET = 44
NO_VERSION = 1
FIRST_VERSIONS = {"GLIBC_2.2.5", "GLIBCXX_3.4"}


class Policy:
    """What auditwheel allows under a tag."""

    def __init__(self, tag: str) -> None:
        policies = json.loads((importlib.resources.files("auditwheel.policy") / "manylinux-policy.json").read_text())
        (policy,) = [each for each in policies if f"{each['name']}_x86_64" == tag]
        families = policy["symbol_versions"]["x86_64"]
        self.versions = {f"{family}_{number}" for family, numbers in families.items() for number in numbers}
        self.libraries = {*policy["lib_whitelist"], "ld-linux-x86-64.so.2"}

    def refuses(self, library: str, version: str) -> bool:
        return library in self.libraries and version not in self.versions

    def has_older(self, library: str, name: str) -> bool:
        """Whether an import with no version gets the last one that is allowed. The loader prefers a library's first."""
        versions = exports_of(locate(library))[name] & self.versions
        return len(versions) == 1 or (len(versions) > 1 and not versions & FIRST_VERSIONS)


@functools.cache
def exports_of(library: Path) -> dict[str, set[str]]:
    """Each name, with its versions."""
    versions = defaultdict(set)
    for symbol in output("nm", "--dynamic", "--defined-only", "--just-symbols", library).split():
        versions[symbol.partition("@")[0]].add(symbol.rpartition("@")[2])
    return versions


def write(file: BinaryIO, offset: int, data: bytes) -> None:
    file.seek(offset)
    file.write(data)


def new_imports(binary: Path, policy: Policy) -> dict[int, tuple[str, str, str]]:
    """The library, name and version of each import that the policy refuses, by its place in the table of symbols."""
    with binary.open("rb") as file:
        elf = ELFFile(file)
        if (needs := elf.get_section_by_name(".gnu.version_r")) is None:
            return {}
        refused = {
            version["vna_other"]: (library.name, version.name)
            for library, versions in needs.iter_versions()
            for version in versions
            if policy.refuses(library.name, version.name)
        }
        symbols = elf.get_section_by_name(".dynsym")
        return {
            place: (refused[number][0], symbols.get_symbol(place).name, refused[number][1])
            for place, (number,) in enumerate(struct.iter_unpack("<H", elf.get_section_by_name(".gnu.version").data()))
            if number in refused
        }


def drop_versions(binary: Path, places: list[int], policy: Policy) -> None:
    """patchelf can clear a symbol's version, but leaves it in the list that the loader checks."""
    with binary.open("r+b") as file:
        elf = ELFFile(file)
        for place in places:
            write(file, elf.get_section_by_name(".gnu.version")["sh_offset"] + 2 * place, struct.pack("<H", NO_VERSION))

        needs = elf.get_section_by_name(".gnu.version_r")
        kept = [
            (library, allowed)
            for library, versions in needs.iter_versions()
            if (allowed := [version for version in versions if not policy.refuses(library.name, version.name)])
        ]
        table = b""
        for library, versions in kept:
            step = 0 if library is kept[-1][0] else LIBRARY.size + len(versions) * VERSION.size
            table += LIBRARY.pack(library["vn_version"], len(versions), library["vn_file"], LIBRARY.size, step)
            for version in versions:
                fields = (version[field] for field in ("vna_hash", "vna_flags", "vna_other", "vna_name"))
                table += VERSION.pack(*fields, 0 if version is versions[-1] else VERSION.size)
        write(file, needs["sh_offset"], table.ljust(needs["sh_size"], b"\0"))

        header = elf["e_shoff"] + elf.get_section_index(".gnu.version_r") * elf["e_shentsize"]
        write(file, header + SH_INFO_OFFSET, struct.pack("<I", len(kept)))
        dynamic = elf.get_section_by_name(".dynamic")
        place = [tag for tag, _ in DYNAMIC.iter_unpack(dynamic.data())].index(DT_VERNEEDNUM)
        write(file, dynamic["sh_offset"] + place * DYNAMIC.size, DYNAMIC.pack(DT_VERNEEDNUM, len(kept)))


def need_last(binary: Path, library: str) -> None:
    """patchelf puts a library first, where it would be searched before the system's."""
    output("patchelf", "--add-needed", library, binary)
    with binary.open("r+b") as file:
        dynamic = ELFFile(file).get_section_by_name(".dynamic")
        entries = enumerate(DYNAMIC.iter_unpack(dynamic.data()))
        places, names = zip(*((place, name) for place, (tag, name) in entries if tag == DT_NEEDED), strict=True)
        for place, name in zip(places, names[1:] + names[:1], strict=True):
            write(file, dynamic["sh_offset"] + place * DYNAMIC.size, DYNAMIC.pack(DT_NEEDED, name))


def backport(tag: str, package: Path) -> None:
    policy = Policy(tag)
    backported = exports_of(package / "lib" / BACKPORTS)
    imports = {binary: found for binary in binaries_of(package) if (found := new_imports(binary, policy))}
    missing = [
        f"  {binary.relative_to(package)}: {name}@{version}\n"
        for binary, found in imports.items()
        for library, name, version in found.values()
        if name not in backported and not policy.has_older(library, name)
    ]
    if missing:
        sys.exit(
            f"error: a {tag} system lacks these imports\n{''.join(missing)}"
            "  help: define a C function in src/backports/libc.cc, or name the part of libstdc++.a that has a C++ one\n"
            "        in cmake/backports.cmake; or set _PYTHON_HOST_PLATFORM=linux_x86_64 for a wheel for this system"
        )
    for binary, found in imports.items():
        drop_versions(binary, list(found), policy)
        if binary.name != BACKPORTS:
            need_last(binary, BACKPORTS)


if __name__ == "__main__":
    backport(sys.argv[1], Path(sys.argv[2]))
