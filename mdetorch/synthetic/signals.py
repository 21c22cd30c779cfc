"""Signal generators and effects, all at `SAMPLE_RATE`.

A generator draws a new random instance on each call. Generators and effects return a waveform with an RMS of 1.
"""

import numpy as np
from numpy import ndarray
from numpy.random import Generator
from scipy import signal

SAMPLE_RATE = 8000
VOWEL_FORMANTS_HZ = np.array(
    [[730, 1090, 2440], [530, 1840, 2480], [270, 2290, 3010], [570, 840, 2410], [300, 870, 2240]]
)


def make_time_axis(seconds: float) -> ndarray:
    """Return the time of each sample, in seconds."""
    return np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE


def normalize_rms(samples: ndarray, level_db: float = 0) -> ndarray:
    """Scale `samples` to an RMS of `level_db` relative to 1."""
    return samples * 10 ** (level_db / 20) / np.sqrt(np.mean(samples**2))


def apply_bandpass(samples: ndarray, low_hz: float, high_hz: float) -> ndarray:
    sections = signal.butter(2, [low_hz, high_hz], "bandpass", fs=SAMPLE_RATE, output="sos")
    return normalize_rms(signal.sosfilt(sections, samples))


def mix_into(track: ndarray, samples: ndarray, onset: float) -> None:
    """Add `samples` to `track` in place at `onset` seconds, truncated to the end of `track`."""
    segment = track[round(onset * SAMPLE_RATE) :][: len(samples)]
    segment += samples[: len(segment)]


def add_reverberation(rng: Generator, samples: ndarray, rt60: float, level_db: float) -> ndarray:
    """Add a random tail that is `level_db` above the direct path and decays by 60 dB in `rt60` seconds."""
    time = make_time_axis(rt60)
    tail = rng.standard_normal(len(time)) * 1000 ** (-time / rt60)
    impulse_response = normalize_rms(tail, level_db) / len(time) ** 0.5
    impulse_response[0] += 1
    return normalize_rms(signal.fftconvolve(samples, impulse_response))


def generate_noise(rng: Generator, seconds: float, low_hz: float, high_hz: float) -> ndarray:
    """Return band-pass filtered white noise."""
    return apply_bandpass(rng.standard_normal(len(make_time_axis(seconds))), low_hz, high_hz)


def generate_fan_noise(rng: Generator, seconds: float, hum_hz: float) -> ndarray:
    """Return rumble, hiss and six harmonics of motor hum, each with its own slow amplitude modulation."""
    time = make_time_axis(seconds)
    hum = sum(
        rng.uniform(0.1, 0.5) / harmonic * np.sin(2 * np.pi * harmonic * hum_hz * time) for harmonic in range(1, 7)
    )
    rumble = generate_noise(rng, seconds, 40, 500)
    hiss = 0.6 * generate_noise(rng, seconds, 300, 3800)
    modulated = [component * np.exp(0.12 * _generate_drift(rng, seconds, 0.7)) for component in (rumble, hiss, hum)]
    return normalize_rms(np.sum(modulated, axis=0))


def generate_speech(rng: Generator, seconds: float, pitch_hz: float) -> ndarray:
    """Return source-filter syllables on a falling pitch: three-formant vowels, some preceded by a fricative."""
    time = make_time_axis(seconds)
    pitch_contour = pitch_hz * np.exp(0.08 * _generate_drift(rng, seconds, 4) - 0.15 * time / seconds)
    cycles = np.cumsum(pitch_contour) / SAMPLE_RATE
    pulses = np.diff(np.floor(cycles), prepend=0) + 0.01 * rng.standard_normal(len(time))
    glottal_source = signal.lfilter([1], [1, -0.7], pulses)
    track = np.zeros(len(time))
    onset = 0.0
    while onset < seconds - 0.08:
        if rng.random() < 0.3:
            fricative = generate_noise(rng, 0.08, rng.uniform(1500, 2800), 3900)
            mix_into(track, normalize_rms(fricative * np.hanning(len(fricative)), -9), onset)
            onset += 0.05
        excitation = glottal_source[round(onset * SAMPLE_RATE) :][: round(rng.uniform(0.14, 0.3) * SAMPLE_RATE)]
        formants = rng.choice(VOWEL_FORMANTS_HZ) * rng.uniform(0.92, 1.08, 3) * (pitch_hz / 120) ** 0.2
        vowel = sum(signal.lfilter(*signal.iirpeak(hz, hz / 110, SAMPLE_RATE), excitation) for hz in formants)
        envelope = signal.windows.tukey(len(excitation), 0.5)
        mix_into(track, normalize_rms(vowel * envelope, rng.uniform(-5, 2)), onset)
        onset += max(0.85 * len(excitation) / SAMPLE_RATE, 0.05)
    return normalize_rms(track)


def generate_ringtone(rng: Generator, seconds: float) -> ndarray:
    """Return a warble between two tones, with the second-harmonic distortion of a small loudspeaker."""
    time = make_time_axis(seconds)
    detuning = rng.uniform(0.96, 1.04)
    warble = np.sin(2 * np.pi * rng.uniform(9, 13) * time)
    frequency = detuning * np.where(warble > 0, 1050, 1400)
    phase = 2 * np.pi * np.cumsum(frequency) / SAMPLE_RATE
    tone = np.sin(phase) + rng.uniform(0.1, 0.5) * np.sin(2 * phase)
    return normalize_rms(tone * signal.windows.tukey(len(time), 0.03))


def generate_burst(rng: Generator, low_hz: float, high_hz: float, decay: float) -> ndarray:
    """Return noise with an instant attack and an exponential decay, whose time constant is `decay` seconds."""
    envelope = np.exp(-make_time_axis(6 * decay) / decay)
    return normalize_rms(generate_noise(rng, 6 * decay, low_hz, high_hz) * envelope)


def generate_impact(rng: Generator, modes_hz: ndarray, decay: float) -> ndarray:
    """Return a click and the resonant modes of a hard object, with time constants of at most `decay` seconds."""
    time = make_time_axis(6 * decay)
    modes = [np.sin(2 * np.pi * hz * time) * np.exp(-time / (decay * rng.uniform(0.6, 1))) for hz in modes_hz]
    samples = rng.uniform(0.3, 1, len(modes)) @ np.array(modes)
    mix_into(samples, 0.4 * generate_burst(rng, 800, 3900, 0.002), 0)
    return normalize_rms(samples)


def _generate_drift(rng: Generator, seconds: float, knots_per_second: float) -> ndarray:
    """Return a slow modulation signal: a linear interpolation of standard normal values."""
    knots = rng.standard_normal(int(seconds * knots_per_second) + 2)
    return np.interp(make_time_axis(seconds) * knots_per_second, np.arange(len(knots)), knots)
