"""The folders that a portable app has in its contents folder."""

#: The first holds the interpreter. The second holds a script and its own files.
PYTHON_FOLDER, SCRIPT_FOLDER = "python", "app"
