"""Speed and memory benchmarks. Their figures are meaningful only on an otherwise idle machine."""
