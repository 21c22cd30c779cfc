"""Export to TorchScript, torch.export and ONNX, for runtimes without mdetorch. Start at `monitor.py`.

Each export is loaded again and compared with its model before the file is written.
"""
