"""Tells the project's own modules and the standard library from packages that must be installed."""

import sys
from collections.abc import Collection
from posixpath import dirname, join

from tfsetup.scan.git import with_parents
from tfsetup.scan.known_packages import package_for
from tfsetup.scan.tree import COMPILED

# The running Python lists its own. These came or went between 2.7 and 3.15.
_OF_OTHER_PYTHONS = """
    __builtin__ __main__ BaseHTTPServer CGIHTTPServer ConfigParser Cookie DocXMLRPCServer HTMLParser Queue ScrolledText
    SimpleDialog SimpleHTTPServer SimpleXMLRPCServer SocketServer StringIO Tix Tkconstants Tkinter UserDict UserList
    UserString _dummy_thread _winreg aifc annotationlib anydbm asynchat asyncore audioop binhex bsddb cPickle cStringIO
    cgi cgitb chunk commands compiler compression cookielib copy_reg crypt dbhash dircache distutils dumbdbm
    dummy_thread dummy_threading exceptions formatter fpformat future_builtins gdbm htmlentitydefs htmllib httplib
    imghdr imp lib2to3 macpath mailcap markupbase md5 mimetools msilib new nis nntplib ossaudiodev parser pipes popen2
    profiling repr rfc822 robotparser sets sgmllib sha smtpd sndhdr spwd sre_compile sre_constants sre_parse statvfs
    sunau symbol telnetlib test thread tkColorChooser tkFileDialog tkFont tkMessageBox tkSimpleDialog tomllib ttk
    urllib2 urlparse uu whichdb xdrlib xmlrpclib
"""
_STANDARD = sys.stdlib_module_names | set(_OF_OTHER_PYTHONS.split())
_FRAMEWORKS = ("tensorflow", "keras")  # folders of examples are often named after them
_MAX_PLACES = 200  # of modules with one name


def is_standard(package: str) -> bool:
    return package in _STANDARD


class OwnModules:
    def __init__(self, files: list[str]) -> None:
        self._files: dict[str, str] = {}  # by the module's path, as in "pkg/utils" for pkg/utils/__init__.py
        for file in files:
            if file.endswith((".py", *COMPILED)):
                stem = file.rpartition("/")[2].partition(".")[0]
                self._files[dirname(file) if stem == "__init__" else join(dirname(file), stem)] = file
        self._paths = dict.fromkeys(path for module in self._files for path in with_parents(module))
        self._places: dict[str, list[str]] = {}  # the folders that hold a module or a package of each name
        for path in self._paths:
            self._places.setdefault(path.rpartition("/")[2], []).append(dirname(path))

    def imported_by(self, script: str, names: Collection[str]) -> dict[str, set[str]]:
        """The project's files that dotted names lead to, by their first part. That is empty for a relative name."""
        by_package: dict[str, list[str]] = {}
        for name in names:
            by_package.setdefault(name.partition(".")[0], []).append(name)
        found = {"": {file for name in by_package.pop("", []) for file in self._relative(script, name)}}
        for package, its_names in by_package.items():
            if package in self._places and (place := self._place_of(package, its_names, script)) is not None:
                found[package] = {file for name in its_names for file in self._files_of(place, name)}
        return found

    def is_in_fragment(self, script: str, imports: Collection[str]) -> bool:
        """Whether it lies in a partial copy of a well-known package, without the __init__.py that would hide that."""
        top = script.partition("/")[0]
        if top == script or self._is_package(top) or package_for(top) is None:
            return False
        beside = (name.split(".")[1] for name in imports if name.startswith("."))
        return any(name and join(dirname(script), name) not in self._paths for name in beside)

    def _place_of(self, package: str, names: list[str], script: str) -> str | None:
        """The folder from which the script gets the package, if that is one of the project's."""
        folder = top = dirname(script)
        while top and self._is_package(top):
            top = dirname(top)
        on_path = (folder, top, "", "src")
        for place in on_path:
            if self._files.get(join(place, package), script) != script:
                return place
        if is_standard(package) or package in _FRAMEWORKS:
            return None
        # Scripts add any folder to sys.path. So the rest count too, unless that would hide a real package.
        nearest_first = (*reversed(with_parents(folder)), "", *self._places[package][:_MAX_PLACES])
        places = [place for place in nearest_first if join(place, package) in self._paths]
        places = [place for place in places if self._files.get(join(place, package)) != script]
        submodules = {"/".join(name.split(".")[:2]) for name in names if "." in name}
        for place in places:
            if any(join(place, submodule) in self._paths for submodule in submodules):
                return place
        return places[0] if places and not any(map(package_for, names)) else None

    def _is_package(self, path: str) -> bool:
        return self._files.get(path, "").endswith("/__init__.py")

    def _relative(self, script: str, name: str) -> list[str]:
        place, rest = script, name.lstrip(".")
        for _ in range(len(name) - len(rest)):
            place = dirname(place)
        return self._files_of(place, rest)

    def _files_of(self, place: str, name: str) -> list[str]:
        paths = (join(place, path) for path in with_parents(name.replace(".", "/")))
        return [self._files[path] for path in paths if self._files.get(path, "").endswith(".py")]
