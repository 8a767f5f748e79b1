"""Finds files as `HadoopFiles` does, for the commands that start no JVM."""

import re
from fnmatch import fnmatchcase

from pyarrow.fs import FileInfo, FileType

from hyperlocal_spark.runtime import storage
from hyperlocal_spark.runtime.storage import Entry

WILDCARD = re.compile(r"[*?\[{]")
ALTERNATIVES = re.compile(r"\{([^{}]*)\}")


class ArrowFiles:
    def find(self, uri: str) -> Entry | None:
        files, path = storage.locate(uri)
        found = files.get_file_info(path)
        return None if found.type == FileType.NotFound else _entry(uri, found)

    def children(self, uri: str) -> list[Entry]:
        return [_entry(f"{uri.rstrip('/')}/{child.base_name}", child) for child in storage.list_folder(uri)]

    def glob(self, uri: str) -> list[Entry]:
        if choice := ALTERNATIVES.search(uri):
            patterns = (uri[: choice.start()] + each + uri[choice.end() :] for each in choice[1].split(","))
            return sorted({entry for pattern in patterns for entry in self.glob(pattern)})
        if not WILDCARD.search(uri):
            return [entry] if (entry := self.find(uri)) else []
        parent, _, name = uri.rpartition("/")
        children = (child for folder in self.glob(parent) if folder.is_folder for child in self.children(folder.path))
        return [child for child in children if fnmatchcase(child.path.rpartition("/")[2], name.replace("[^", "[!"))]


def _entry(uri: str, found: FileInfo) -> Entry:
    return Entry(uri, found.size or 0, found.type == FileType.Directory)
