# Watanabe et al., section 4.2.
sample_rate: 8000
window_ms: 32
hop_ms: 8
bands: 16
scale: linear
low_hz: null
top_hz: null
