"""Windows' error codes, and the exceptions that Python makes of them."""

import errno

FILE_NOT_FOUND = 2, errno.ENOENT, "The system cannot find the file specified"
PATH_NOT_FOUND = 3, errno.ENOENT, "The system cannot find the path specified"
ACCESS_DENIED = 5, errno.EACCES, "Access is denied"
INVALID_HANDLE = 6, errno.EBADF, "The handle is invalid"
SHARING_VIOLATION = (
    32,
    errno.EACCES,
    "The process cannot access the file because it is being used by another process",
)
INVALID_PARAMETER = 87, errno.EINVAL, "The parameter is incorrect"
INVALID_NAME = 123, errno.EINVAL, "The filename, directory name, or volume label is incorrect"
MOD_NOT_FOUND = 126, errno.ENOENT, "The specified module could not be found"
PROC_NOT_FOUND = 127, errno.EINVAL, "The specified procedure could not be found"
ALREADY_EXISTS = 183, errno.EEXIST, "Cannot create a file when that file already exists"
BAD_EXE_FORMAT = 193, errno.ENOEXEC, "%1 is not a valid Win32 application"
PRIVILEGE_NOT_HELD = 1314, errno.EINVAL, "A required privilege is not held by the client"
AUTODETECTION_FAILED = 12180, errno.EINVAL, "The Proxy Auto-configuration URL was not found"


def failure(kind, path=None):
    code, number, text = kind
    error = OSError(number, text, *filter(None, [path]))
    error.winerror = code
    return error
