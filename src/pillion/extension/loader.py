"""Importing an extension, on the thread that will run its plain code."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
import sysconfig
import traceback
import weakref
import zlib
from collections.abc import Iterable
from importlib.machinery import PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from pillion.errors import LoadError
from pillion.extension import faults
from pillion.extension.api import Extension, Made, made
from pillion.extension.lane import Lane

_directories: list[str] = []  # those that were put on sys.path for extensions' sibling modules


def load(target: str) -> list[Extension]:
    """The extensions in a file, a package directory or a module."""
    lane = Lane(Path(target).stem)
    timeout = float(os.environ.get("PILLION_LOAD_TIMEOUT", 30))
    imported = lane.start(lane.reserve("import", target), lambda: _import_whole(target))
    if not imported.ends_within(timeout):
        lane.close()
        frame = sys._current_frames().get(lane.thread.ident or 0) if lane.thread else None
        raise LoadError(
            f"{_place(traceback.extract_stack(frame), target)}: The import was still running after "
            f"{timeout:g} s. Move slow set-up into @ext.lifespan, or raise PILLION_LOAD_TIMEOUT."
        )
    names = {} if imported.error else vars(imported.value)
    found = [value for value in names.values() if isinstance(value, Extension)]
    if not found:
        lane.close()
        raise _explain(imported.error, target) from imported.error
    weakref.finalize(found[0], lane.close)
    return list(dict.fromkeys(found))


def _import_whole(target: str) -> ModuleType:
    """A second `ext = Extension(...)`, as in a pasted example, must not drop the first's guards."""
    token = made.set(found := list[Made]())
    try:
        module = _import(target)
    finally:
        made.reset(token)
    for extension, names, line in found:
        guards = any(handler.topic == "tool_call" for handler in extension.handlers)
        if guards and not any(value is extension for value in names.values()):
            raise LoadError(
                f"{line}: No variable holds this extension once the file has run, so its guards "
                "would be lost. Give each Extension a variable of its own."
            )
    return module


def _import(target: str) -> ModuleType:
    path = Path(target)
    if path.suffix != ".py" and not path.is_absolute() and len(path.parts) == 1:
        return importlib.import_module(target)
    path = path.resolve()
    file = path / "__init__.py" if path.is_dir() else path
    if not file.is_file():
        raise LoadError(f"{file} does not exist. Check the path.")
    # A file inside a package may use relative imports, so it is imported as part of that.
    root, parts = file.parent, [] if file.stem == "__init__" else [file.stem]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    for directory in dict.fromkeys([root, path.parent]):
        _allow_siblings(str(directory))
    name = ".".join(parts) or path.name
    if not _is_ours(name.partition(".")[0], root):  # such as a file called secrets.py
        name = f"{name.replace('.', '_')}_{zlib.crc32(os.fsencode(file)):08x}"
    spec = importlib.util.spec_from_file_location(name, file, loader=_Uncached(name, str(file)))
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        sys.modules.pop(name, None)
        raise
    return module


class _Uncached(SourceFileLoader):
    """Cached bytecode goes by the second of the last edit, so a quick /reload could miss one."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


def _allow_siblings(directory: str) -> None:
    """Put it after the installed packages, so that a stray `json.py` shadows nothing, but ahead of
    other extensions' directories, whose modules give way to its own of the same name."""
    importlib.invalidate_caches()
    for name, module in list(sys.modules.items()) if _directories else ():
        top = name.partition(".")[0]
        file = str(vars(module).get("__file__")) if isinstance(module, ModuleType) else ""
        homes = tuple(f"{other}{os.sep}{top}" for other in _directories if other != directory)
        if file.startswith(homes) and PathFinder.find_spec(top, [directory]):
            del sys.modules[name]
    if directory in _directories or directory not in sys.path:
        _directories[:] = dict.fromkeys([directory, *_directories])
        sys.path[:] = [entry for entry in sys.path if entry not in _directories] + _directories


def _is_ours(name: str, root: Path) -> bool:
    """Whether importing `name` would give a module from `root`."""
    try:
        spec = importlib.util.find_spec(name)
    except ValueError:
        return False
    return bool(spec and spec.origin and Path(spec.origin).is_relative_to(root))


def _explain(error: BaseException | None, target: str) -> LoadError:
    if error is None:
        return LoadError(f'{target} defines no extension. Add `ext = Extension("name")` to it.')
    if isinstance(error, LoadError):
        return error
    if isinstance(error, SyntaxError) and error.filename and not error.filename.startswith("<"):
        return LoadError(f"{error.filename}:{error.lineno}: {type(error).__name__}: {error.msg}.")
    frames = error.__traceback__
    while frames and not _is_authors(frames.tb_frame.f_code.co_filename):
        frames = frames.tb_next
    error.__traceback__ = frames or error.__traceback__  # the import machinery tells them nothing
    faults.log_traceback(f"{target} did not load", error)
    line = _place(traceback.extract_tb(frames), target)
    message = f"{line}: {faults.summarize(error)}"
    message += "" if message.endswith((".", "?")) else "."
    if isinstance(error, ModuleNotFoundError):
        message += " List its package in the file's PEP 723 block, or use --python."
    return LoadError(message)


def _place(stack: Iterable[traceback.FrameSummary], target: str) -> str:
    line = place(stack)
    return f"{line.filename}:{line.lineno}" if line else target


def place(stack: Iterable[traceback.FrameSummary]) -> traceback.FrameSummary | None:
    """The innermost line of the author's own code."""
    return next((frame for frame in reversed(list(stack)) if _is_authors(frame.filename)), None)


def _is_authors(file: str) -> bool:
    libraries = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    foreign = ("<", str(Path(__file__).parents[1]) + os.sep, *libraries)
    return not file.startswith(foreign) and "site-packages" not in file
