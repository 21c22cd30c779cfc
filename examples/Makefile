# Builds detect against the libtorch in the torch wheel (under 2.16). Set TORCH to use an unpacked libtorch instead.
PYTHON ?= ../.venv/bin/python
TORCH ?= $(shell $(PYTHON) -c "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])")

detect: detect.cpp
	$(CXX) -std=c++20 -isystem "$(TORCH)/include" $< -o $@ -L"$(TORCH)/lib" -Wl,-rpath,"$(TORCH)/lib" -ltorch_cpu -lc10
