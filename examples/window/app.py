"""A window that runs a model in a worker process, and shows what became of the GPU.

Built with --gpu-pack, it also offers to download the GPU libraries. With a file's name as its
argument, it saves the result there and closes, unless there is such an offer.
"""

import multiprocessing
import sys
import threading
import tkinter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from tkinter import ttk

import ortbundle.runtime


def work():
    import numpy as np
    import onnxruntime

    # The window tells the user, so ortbundle need not.
    ortbundle.runtime.on_cpu_fallback(lambda problem: None)
    providers = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    model = Path(__file__).with_name("model.onnx")
    session = onnxruntime.InferenceSession(model, providers=providers)
    (result,) = session.run(None, {"image": np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)})
    return result.ravel().round().tolist(), session.get_providers()[0], ortbundle.runtime.status()


def describe(result, provider, status):
    lines = [f"Result: {result}", f"Ran on: {provider}"]
    lines += [f"GPU: {gpu['name']}" for gpu in status["gpus"]]
    if problem := status["problem"]:
        lines += [problem["message"], problem["fix"]]
    return "\n".join(lines)


def when_done(widget, job, show, meanwhile=lambda: None):
    """Only Tk's own thread may touch a widget, so it looks at the job from time to time."""
    meanwhile()
    if job.done():
        show(job)
    else:
        widget.after(50, when_done, widget, job, show, meanwhile)


class Download(ttk.Frame):
    """The offer of a GPU pack, with a progress bar and a button that starts or cancels."""

    def __init__(self, window, offer, on_installed):
        super().__init__(window, name="download")
        self.on_installed, self.cancelled, self.progress = on_installed, threading.Event(), None
        size, sources = offer.download_bytes / 1e6, ", ".join(offer.sources)
        text = f"To use the GPU, download {size:,.0f} MB from {sources}."
        self.label = ttk.Label(self, name="label", text=text, wraplength=480)
        self.bar = ttk.Progressbar(self, name="bar", length=480)
        self.button = ttk.Button(self, name="button", text="Download", command=self.start)
        for widget in (self.label, self.bar, self.button):
            widget.pack(pady=4)
        self.bind("<Destroy>", lambda event: self.cancelled.set())

    def start(self):
        self.cancelled.clear()
        self.button.configure(text="Cancel", command=self.cancelled.set)
        job = ThreadPoolExecutor(1).submit(ortbundle.runtime.install_gpu_pack, self.on_progress)
        when_done(self, job, self.finish, self.show_progress)

    def on_progress(self, progress):
        self.progress = progress
        return not self.cancelled.is_set()

    def show_progress(self):
        if (now := self.progress) and now.seconds_left is not None:
            self.bar.configure(maximum=now.total, value=now.done)
            self.label["text"] = (
                f"{now.done / 1e6:,.0f} of {now.total / 1e6:,.0f} MB, "
                f"{now.bytes_per_second / 1e6:.1f} MB/s, {now.seconds_left:.0f} s left"
            )

    def finish(self, job):
        self.button.configure(text="Download", command=self.start)
        try:
            installed = job.result().installed
        except ortbundle.runtime.CudaUnavailable as error:
            self.label["text"] = f"{error.problem.message} {error.problem.fix}"
            return
        self.label["text"] = "Cancelled. The next download goes on from here."
        if installed:
            self.destroy()
            self.on_installed()


def main():
    window = tkinter.Tk()
    window.title("ortbundle example")
    label = tkinter.Label(window, justify="left", wraplength=480)
    label.pack(padx=20, pady=20)

    def run_model():
        # A new process imports onnxruntime anew, so a fresh pack needs no restart of the app.
        # CUDA does not survive a fork, so spawn on every system.
        pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        label["text"] = "Working..."
        when_done(window, pool.submit(work), lambda job: show(job, pool))

    def show(job, pool):
        pool.shutdown()
        label["text"] = f"Failed: {job.exception()}" if job.exception() else describe(*job.result())
        offer = ortbundle.runtime.gpu_pack()
        if offer and not offer.installed:
            Download(window, offer, run_model).pack(padx=20, pady=(0, 20))
        elif len(sys.argv) == 2:
            Path(sys.argv[1]).write_text(label["text"], encoding="utf-8")
            window.destroy()
            sys.exit(1 if job.exception() else 0)

    window.after(0, run_model)
    window.mainloop()


if __name__ == "__main__":
    multiprocessing.freeze_support()
    main()
