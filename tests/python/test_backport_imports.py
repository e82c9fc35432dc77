"""The step that makes the wheel's tag true, on a package of one small library."""

import ctypes
import re
import subprocess
import sys
from pathlib import Path

from command import ROOT

BACKPORTS = ROOT / "src/backports"


def backport(package: Path, source: str) -> subprocess.CompletedProcess[str]:
    """Builds the C source as the package's bin/kiln, and runs the script."""
    for folder in ("bin", "lib"):
        (package / folder).mkdir()
    library = ["clang-22", "-shared", "-fPIC", "-fno-exceptions", "-o"]
    exports = f"-Wl,--version-script={BACKPORTS}/exports.map"
    subprocess.run([*library, package / "lib/libkiln_backports.so", BACKPORTS / "libc.cc", exports], check=True)
    flags = ["-D_GNU_SOURCE", "-xc", "-", "-lm", "-Wl,-rpath,$ORIGIN/../lib"]
    subprocess.run([*library, package / "bin/kiln", *flags], input=source, text=True, check=True)
    command = [sys.executable, "-B", ROOT / "scripts/backport_imports.py", "manylinux_2_28_x86_64", package]
    return subprocess.run(command, capture_output=True, text=True)


def test_new_versions_go_and_the_library_still_works(tmp_path: Path) -> None:
    source = """
        #include <dlfcn.h>
        #include <math.h>
        #include <unistd.h>
        int answer(int x) { return (int)pow(x, x) + (dlopen("none", RTLD_NOW) == 0) + (gettid() > 0); }
    """
    result = backport(tmp_path, source)
    assert result.returncode == 0, result.stderr
    headers = subprocess.check_output(["readelf", "--dynamic", "--version-info", tmp_path / "bin/kiln"], text=True)
    assert set(re.findall(r"GLIBC_[\d.]+", headers)) == {"GLIBC_2.2.5"}
    assert re.findall(r"Shared library: \[(.*)]", headers) == ["libm.so.6", "libc.so.6", "libkiln_backports.so"]
    assert ctypes.CDLL(str(tmp_path / "bin/kiln")).answer(3) == 27 + 1 + 1


def test_an_import_that_nothing_would_answer_is_named(tmp_path: Path) -> None:
    # With no version, timer_create would be the first one, whose timers are of another type.
    source = """
        #include <time.h>
        #include <unistd.h>
        int f(timer_t* timer) { return _Fork() + timer_create(0, 0, timer); }
    """
    result = backport(tmp_path, source)
    assert result.returncode == 1
    assert "bin/kiln: _Fork@GLIBC_2.34" in result.stderr
    assert "bin/kiln: timer_create@GLIBC_2.34" in result.stderr
