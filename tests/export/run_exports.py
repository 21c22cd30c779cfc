"""Run exported models without mdetorch: `run_exports.py WAVEFORMS.npz EXPORT...` writes EXPORT.npz for each."""

import json
import sys

import numpy as np

sys.modules.update(dict.fromkeys(["mdetorch", "numba", "torchaudio", "hmmlearn", "lightning", "soxr"]))


def run_torchscript(path, waveforms):
    import torch

    model = torch.jit.load(path)
    yield from {"labels": model.labels, "sample_rate": model.sample_rate}.items()
    with torch.jit.optimized_execution(False):
        for name, samples in waveforms.items():
            waveform = torch.from_numpy(samples)
            yield f"scores {name}", model(waveform).numpy()
            if hasattr(model, "detect"):
                yield f"events {name}", model.detect(waveform).numpy()
                state = model.start()
                rows = []
                for chunk in waveform.split(len(waveform) // 11 + 1):
                    _, events, state = model.push(chunk, state)
                    rows += events.tolist()
                yield f"open {name}", model.open_events(state).numpy()
                yield f"streamed {name}", sorted(rows + model.flush(state)[1].tolist())


def run_pt2(path, waveforms):
    import torch

    metadata = {"labels": "", "sample_rate": ""}
    model = torch.export.load(path, extra_files=metadata).module()
    yield from ((name, json.loads(value)) for name, value in metadata.items())
    for name, samples in waveforms.items():
        yield f"scores {name}", model(torch.from_numpy(samples)).numpy()


def run_onnx(path, waveforms):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    yield from ((name, json.loads(value)) for name, value in session.get_modelmeta().custom_metadata_map.items())
    for name, samples in waveforms.items():
        yield f"scores {name}", session.run(["scores"], {"waveform": samples})[0]


for path in sys.argv[2:]:
    run_export = {"pt": run_torchscript, "pt2": run_pt2, "onnx": run_onnx}[path.rpartition(".")[2]]
    np.savez(f"{path}.npz", **dict(run_export(path, np.load(sys.argv[1]))))
