"""All of ortbundle that ships in the customer's app, split by when it runs.

    startup     first of all: the runtime hook of a frozen app, or a vendored folder's `.pth` file,
                calls it before the app's own code
    portable    in place of that hook in a portable app, whose launchers call it too
    unfrozen    in place of that hook under `ortbundle run`
    boot/       at every start: it reads the manifest and waits for imports, and loads no CUDA yet
    ort/        from `import onnxruntime` on: `patches` wraps its calls at once, and the rest is
                imported at the first request for a GPU, loads the libraries and explains a problem
    packs/      only in an app with GPU packs: `import onnxruntime` chooses the pack, and
                `installer` is imported when one has to be installed or removed
    offer       when the app calls `gpu_pack` or `install_gpu_pack` of `ortbundle.runtime`
    doctor/     when the app is started with `--ortbundle-doctor` or by `verify`, and for `status`
    common/     the formats and rules that the builder needs too; it imports nothing else from here

The builder imports only `common`, and an app only `ortbundle.runtime`.

Every start pays for the imports at the top of `startup` and `boot`, so whatever else they need is
imported where it is used. Only `packs/installer` and `common/download` may import third-party
packages. What goes wrong in the app is a `Problem`, with a message and a fix for the app's user.
"""
