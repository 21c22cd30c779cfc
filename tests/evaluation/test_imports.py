import subprocess
import sys

IMPORT_ALL_MODULES = """
import importlib, pkgutil, sys
import mdetorch.evaluation as package
for module in pkgutil.iter_modules(package.__path__, "mdetorch.evaluation."):
    importlib.import_module(module.name)
print(*sys.modules)
"""


def test_evaluation_imports_no_report_code():
    process = subprocess.run([sys.executable, "-c", IMPORT_ALL_MODULES], capture_output=True, text=True, check=True)
    assert not {"mdetorch.reports", "matplotlib"} & set(process.stdout.split())
