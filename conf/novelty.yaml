# `monitor.novelty`: the settings of anomaly detection that are neither learned nor calibrated. A model file stores a copy.
# Novelty (the anomaly score) is in standard deviations of held-out normal audio.
# Levels are natural logs of power, so 1 is 4.3 dB.

floor:                       # the running noise floor
  block_seconds: 0.5
  past_blocks: 14
  future_blocks: 2
  lookahead_blocks: 2        # future blocks that frame-level scoring waits for; monitor.longest_delay may lower it
  quantile: 0.2
  flux_bands: 8              # groups of bands for spectral flux
  min_flux: 0.05
  max_imputed_seconds: 0.1   # length of dropout over which the last valid frame is repeated

texture:                     # envelope statistics of each block
  hop_seconds: 0.002         # hop of the band envelopes
  bands: 8                   # number of mel envelopes, and of linear envelopes
  modulation_bins: 12        # bins of each envelope's modulation spectrum

long_term:                   # novelty of windows of several seconds
  radius: 3                  # blocks on either side of a window's centre
  sharpness: 0.5             # of the soft maximum over descriptors; near 0 it is their mean
  gain: 1.3                  # restores the variance lost by averaging descriptors
  max_excess: 1.25           # upper bound on a window's novelty over that of any `radius` blocks in it
  hysteresis: 1.0            # an alarm ends when novelty falls this far below the threshold
  hold_blocks: 32            # or stays below the threshold for this many blocks (a power of two)
  max_notch_depth: 0.7       # deeper spectral notches are filled, since filters and codecs cause them and faults do not
  tilt_removal: 1.2          # 0 to 2: removal of the floor's two lowest cosine components, which depend on the room

transient:                   # novelty of short sounds, in a monitor without classes
  frames: 4                  # frames averaged into one segment: 1, 2 or 4
  radius: 3                  # segments on either side over which novelty is averaged
  gain: 1.35                 # restores the variance lost by that average
  max_rise_excess: 0.5       # upper bound on the novelty of the rise over that of the spectrum
  max_excess: 1.8            # upper bound on the average over a segment's own novelty

open_set:                    # novelty and class of events, in a monitor with classes
  unknown_weight: 0.13       # novelty per unit of the unknown-sound detector's margin
  min_unknown_margin: -10.0  # lower clamp on that margin
  unknown_tolerance: 2.0     # subtracted from that margin per unit of a class's tolerance
  mixture_tolerance: 6.0     # novelty tolerated where two known classes are active
  uncertainty_weight: 0.2    # novelty per unit by which the best class margin is below confident_margin
  confident_margin: 4.0
  overlap_weight: 0.5        # as unknown_weight, for an unknown sound that overlaps part of an event
  overlap_frames: 5          # frames over which that novelty is averaged
  overlap_bias: 1.0          # added to that novelty
  short_event_frames: 6.0    # shorter events are penalised
  short_event_penalty: 0.75  # novelty subtracted per missing frame
  truncation_frames: 12.0    # frames near a recording's ends or a dropout are penalised
  truncation_penalty: 6.0    # novelty subtracted at the very end
  foreground_novelty: 9.0    # a frame above this novelty is foreground, whatever the detectors' margins
  extension_novelty: 5.0     # an event above this novelty is extended over its faint parts
  extension_frames: 5        # maximum extension on either side
  extension_level: 2.0       # level above the floor at which a frame gets the full boost
  extension_boost: 14.0      # added to such a frame's margin over the background
  known_class_margin: -2.0   # above this class margin, a frame is excluded from long-term texture scoring
  known_class_frames: 8      # and so are this many frames on either side
  max_gap_frames: 6          # shorter gaps between two anomalous sounds are bridged
  max_gap_depth: 2.0         # unless the gap's novelty is this far below the threshold
  pooling_frames: 32         # frames on either side that are pooled within an event (a power of two)
  pooling_lookahead: 32      # upper bound on future frames among them; monitor.longest_delay may lower it
  pause_weight: 2.0          # attenuation of pooling across a pause
  boundary_frames: 5         # a detected boundary stops pooling only if this many frames around it are active
  vote_scale: 3.0            # class score per unit of lead in log votes
  boundary_slope: 8.0        # score per frame at a refined boundary

tolerance:                   # novelty tolerated in a class whose training examples may not cover it
  few_shot_scale: 8.0        # multiplies (1 / examples - 1 / few_shot_examples)
  few_shot_examples: 4.0
  example_seconds: 2.0       # a longer event counts as several examples
  min_deviation_db: 5.0      # deviation among a class's spectra at which tolerance starts
  per_db: 4.0                # tolerance per dB above that
  max_tolerance: 4.5         # upper bound on the tolerance from that deviation

threshold:                   # the threshold for a target false-alarm rate
  peak_seconds: 5.0          # held-out novelty is reduced to its maximum in each interval of this length
  tail_scale: 0.6            # scale of the exponential tail of those maxima
  prior_threshold: 3.0       # the threshold that is expected to give prior_rate
  prior_rate: 10.0           # false alarms per hour
  prior_alarms: 2.0          # weight of the prior, as a number of observed alarms

banks:
  long_term_size: 512        # examples in a bank of long-term descriptors
  frame_size: 2048           # examples in a bank of embeddings or transient descriptors
  augmented_fraction: 0.3    # of the embedding bank, from augmented events
  shrinkage: 0.2             # of the whitening toward the identity
  quantile: 0.95             # of held-out log distances; with their median, it gives a bank's scale
  min_scale: 0.1             # added to the scale in quadrature, since minutes of audio underestimate it
  floor_support_blocks: 12   # a floor estimated from fewer blocks is down-weighted
  resolution:                # for each descriptor: root-mean-square changes well below this are ignored
    peaks: 0.27
    deviation: 0.1
    bursts: 0.14
    crest: 0.07
    flatness: 0.07
    modulation: 0.25
    floor_shape: 0.8
    floor_contrast: 0.5
    floor_flux: 0.5
    level: 3.0
    rise: 0.27
    spectrum: 0.34
    embedding: 0.01
