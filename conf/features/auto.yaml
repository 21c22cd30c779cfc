# Each null is inferred from the recordings, and from the durations and frequencies of their events.
sample_rate: null
window_ms: null
hop_ms: null
bands: null
scale: null   # mel or linear
low_hz: null  # the analysed frequency range: by default all of it, and in a survey the range around the targets
top_hz: null
