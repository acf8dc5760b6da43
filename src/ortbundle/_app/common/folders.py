"""The folders that a portable app has in its contents folder."""

#: That of the interpreter, and that of a script with its own files.
PYTHON_FOLDER, SCRIPT_FOLDER = "python", "app"
