from PyInstaller.utils.hooks import collect_submodules, is_module_satisfies

# The installer of GPU packs brings urllib3. Where one of its optional imports is not installed,
# PyInstaller takes the copy inside setuptools, whose runtime hook slows every start of the app.
excludedimports = ["typing_extensions"]
if not is_module_satisfies("backports.zstd"):
    excludedimports.append("backports")

# PyInstaller runs one hook per module, so this does the work of the contributed one too.
if is_module_satisfies("urllib3-future"):
    hiddenimports = collect_submodules("urllib3")
