"""What a file is, by its first bytes."""

import re

HEAD = 132

_SAVE = "Save it as JPEG, PNG or TIFF"
_UNPACK = "Unpack it first"
_OTHERS = {
    rb"PK\x03\x04": f"a zip archive. {_UNPACK}",
    rb"\x1f\x8b|7z\xbc\xaf|Rar!": f"an archive. {_UNPACK}",
    rb"%PDF": f"a PDF. {_SAVE}",
    rb".{128}DICM": f"a DICOM file. {_SAVE}",
    rb"\xff\x0a|....JXL ": f"JPEG XL. {_SAVE}",
    rb"\xff\x4f\xff\x51|....jP  ": f"JPEG 2000. {_SAVE}",
    rb"v/1\x01": f"OpenEXR. {_SAVE}",
    rb"8BPS": f"a Photoshop file. {_SAVE}",
    rb"SIMPLE  =": f"a FITS file. {_SAVE}",
    rb"\x93NUMPY": f"a NumPy file. {_SAVE}",
    rb"....ftypcrx |FUJIFILM|IIRO|IIU\x00": f"a camera's raw file. {_SAVE}",
    rb'"?(data:image/|/9j/|iVBORw0K)': "base64 text. Decode it first",
    rb"version https://git-lfs": "a Git LFS pointer. Run: git lfs pull",
}


def is_tiff(head: bytes) -> bool:
    return head.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"))


def is_heic(head: bytes) -> bool:
    return head[4:8] == b"ftyp" and bool(re.search(rb"hei[cxms]|hev[cx]", head[8:32]))


def is_deep_png(head: bytes) -> bool:
    return head.startswith(b"\x89PNG") and head[24:25] == b"\x10"


def unreadable(head: bytes) -> str:
    """Why no decoder takes the file, and what to do."""
    known = (what for start, what in _OTHERS.items() if re.match(start, head, re.DOTALL))
    return f"it is {next(known, 'damaged or not an image. Save it as JPEG or PNG')}"
