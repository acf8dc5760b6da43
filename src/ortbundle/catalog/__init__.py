"""Vendor knowledge as typed data. Nothing here reads a file.

Where something new goes:

- an execution provider: a row of `providers.PROVIDERS`
- an NVIDIA library, and who loads it by name: a row of `nvidia._ROWS`
- another package that uses CUDA: a row of `consumers.CONSUMERS`
- a GPU generation, a driver branch or a release of onnxruntime-gpu: `gpus`
- a graphics card's name: `cards`
- an operator, and the libraries that it calls: `operators`
- a library of the operating system or the driver: `system`, or `msvc` for Visual C++
- a system library or optional plug-in of another package: `app_libraries`
- a redistribution grant for a library with no row: `licences`

`ort` recognises ONNX Runtime's own files.
"""
