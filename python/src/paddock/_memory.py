"""Memory for large bodies."""

import ctypes
import mmap
import sys

_HUGE_PAGE = 2 << 20


def prefer_huge_pages(view: memoryview) -> None:
    """Ask Linux for huge pages behind a fresh buffer. Faulting in small ones costs more than filling them."""
    if sys.platform == "linux" and len(view) >= 2 * _HUGE_PAGE:
        address = ctypes.addressof(ctypes.c_char.from_buffer(view))
        skipped = -address % _HUGE_PAGE
        length = (len(view) - skipped) // _HUGE_PAGE * _HUGE_PAGE
        start = ctypes.c_void_p(address + skipped)
        ctypes.CDLL(None).madvise(start, ctypes.c_size_t(length), mmap.MADV_HUGEPAGE)
