"""What a name says about a file or a folder."""

import mimetypes
import posixpath

from bovwdist.inputs.decoding.decode import image_suffixes

# Recycle bins, snapshots and thumbnails of Windows, macOS, Synology, QNAP and NetApp.
_SYSTEM_NAMES = {
    *("thumbs.db", "ehthumbs.db", "desktop.ini", "$recycle.bin", "system volume information", "found.000", "_vti_cnf"),
    *("__macosx", "network trash folder", "temporary items", "lost+found"),
    *("@eadir", "#recycle", "#snapshot", "@recycle", "@recently-snapshot", "@__thumb", "@transcode", "~snapshot"),
}
_OLD_WINDOWS_BINS = {"RECYCLER", "RECYCLED"}  # in lower case, they may be classes
_RAW_SUFFIXES = {
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".iiq", ".k25", ".kdc", ".mef", ".mos", ".mrw"),
    *(".nef", ".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2", ".rwl", ".sr2", ".srf", ".srw", ".x3f"),
}
_OTHER_SUFFIXES = {
    *mimetypes.MimeTypes().types_map[True],
    *(".md", ".toml", ".yaml", ".yml", ".npy", ".xmp", ".xlsx", ".cls"),
    *_RAW_SUFFIXES,
}


def _suffix(path: str) -> str:
    return posixpath.splitext(path)[1].lower()


def is_image(path: str) -> bool | None:
    """Whether the suffix is an image's. `None` if it is unknown, so that the file's header must decide."""
    suffix = _suffix(path)
    if suffix in image_suffixes():
        return True
    return False if suffix in _OTHER_SUFFIXES else None


def is_raw(path: str) -> bool:
    """Whether the suffix is that of a camera's raw file."""
    return _suffix(path) in _RAW_SUFFIXES


def is_system(name: str) -> bool:
    """Whether an operating system or a file server made this file or folder for itself."""
    return name.lower() in _SYSTEM_NAMES or name in _OLD_WINDOWS_BINS


def is_hidden_within(root: str, path: str) -> bool:
    """Whether the file, or a folder between it and `root`, is hidden or a system's."""
    return any(name.startswith(".") or is_system(name) for name in path[len(root) + 1 :].split("/"))


def sample_of(path: str) -> str:
    """Return the key that the members of one WebDataset sample share: the path up to the first dot of the name."""
    folder, _, name = path.rpartition("/")
    return f"{folder}/{name.partition('.')[0]}"
