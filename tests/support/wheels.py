"""Hand-made wheels, and virtual environments to put them in. Nothing here needs an index."""

import sysconfig
import venv
import zipfile


def wheel(folder, name, version, files, requires=(), entry_points=""):
    stem = f"{name.replace('-', '_')}-{version}"
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}", *(f"Requires-Dist: {x}" for x in requires)]
    files = {
        **files,
        f"{stem}.dist-info/METADATA": "\n".join(metadata) + "\n",
        f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{stem}.dist-info/entry_points.txt": entry_points,
    }
    files[f"{stem}.dist-info/RECORD"] = "".join(f"{each},,\n" for each in [*files, f"{stem}.dist-info/RECORD"])
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path := folder / f"{stem}-py3-none-any.whl", "w") as archive:
        for each, text in files.items():
            archive.writestr(each, text)
    return path


def unpack(path, site):
    with zipfile.ZipFile(path) as archive:
        archive.extractall(site)
        # As installers do. Python takes old bytecode for current if the size and the second of its source are the same.
        for module in (site / name for name in archive.namelist() if name.endswith(".py")):
            for bytecode in module.parent.glob(f"__pycache__/{module.stem}.*.pyc"):
                bytecode.unlink()
    for program in site.glob("bin/*"):
        if not program.is_symlink():
            program.chmod(0o755)


def environment(folder):
    """A virtual environment with pytest-benchmark, and without tazza. Gives its site-packages."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))  # the .pth files there are not followed
    return site
