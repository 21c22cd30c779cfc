# @package _global_
# Types and ranges are in mdetorch/training/monitor/config.py.
defaults:
  - /novelty@monitor.novelty
  - _self_

task: monitor

monitor:
  rule: familiarity      # anomaly detection; or survey: none; or paper: irregular wherever no detector is active
  alarms_per_hour: 10    # target false-alarm rate, which sets the anomaly threshold
  longest_delay: 2.46    # upper bound on streaming latency, in seconds; at long hops, the lookahead shrinks to meet it
  held_out: 0.2          # fraction of the audio that is used for validation
  precision: null        # event precision, 0 to 1, that sets each class's threshold; or by class, as {owl: 0.9}
  recall: null           # the same for event recall
  warm_up_steps: 400     # steps of the warm-up stage, which uses the logistic loss
  patience: 0.3          # the warm-up stops early when its loss has not fallen for this fraction of its steps
  steps: 250             # steps of the final stage
  epochs: null           # passes over the audio in the final stage; replaces `steps`
  mde_share: 0.5         # fraction of the final stage that uses the MDE loss, after the logistic loss
  finetune_share: 0.2    # fraction of each stage's steps that fine-tuning runs
  retrain_encoder: false # also fine-tune the encoder; needs every class in the new data, and discards the old

  encoder:               # null: the detectors take the log filterbank features directly
    width: 64            # channels of the embedding
    dilations: [1, 2, 4, 8, 16, 32]
    output: 16           # dimensions of the projection that the detectors take

  detector:
    kind: kernel         # or mlp
    states: 3            # N in Watanabe et al.
    kernels: 1           # M, per state
    before: 2            # L1, the left context in frames; null infers it from the event durations
    after: 2             # L2, the right context
    gamma: 0.3           # softmin temperature; 0 is the hard minimum
    hidden: 64           # hidden units of the mlp

  loss:
    miss_slope: 1.0      # slope of the MDE sigmoid for misses
    alarm_slope: 1.0     # and for false positives
    miss_weight: 1.0     # cost of a miss
    alarm_weight: 1.0    # cost of a false positive

  optimiser:
    name: adam           # or gpd
    rate: 0.008          # learning rate
    scales:              # learning-rate multiplier of each part (U in GPD); 0 freezes the part
      encoder: 1.0
      projection: 1.0
      kernels: 1.0
      metrics: 0.5
      thresholds: 1.0

  batch:
    crops: 12            # batch size
    frames: 160          # frames per crop

  augment:               # data augmentation; not used with rule=paper
    stretch: 0.15        # time stretching: maximum absolute log of the speed factor
    shift: 0.03          # frequency shift: standard deviation, as a fraction of the bands
    room_db: 3.0         # standard deviation of a random equaliser on the whole crop
    event_db: 8.0        # the same on the events alone
    lag_db: 7.0          # maximum error of the noise floor estimate, as it lags a drifting level
    remix: 0.5           # fraction of crops with modified events, and fraction with another background
    unknown: 0.15        # fraction of crops with a synthetic anomaly
    faint: 0.3           # fraction with one that is too faint to be labelled anomalous
    on_top: 0.4          # fraction with one that is added to a real event
    swap: 0.05           # fraction with one that replaces a real event
    hard: 0.0            # fraction centred on a hard negative, in the final stage of a survey
    overlap: 0.25        # fraction mixed with a second crop, if any classes may overlap
    distance_db: 0.0     # maximum attenuation of that second crop, which simulates distance
    reverb: 0.2          # fraction with reverberation
    recorder: 0.2        # fraction with each recorder effect: noise, low-pass filter, automatic gain control

  whole_events:          # each class's maximum gap and minimum duration, from its labels; not used with rule=paper
    quantile: 0.05       # quantile of the gaps and of the durations that counts as short
    gap_share: 0.5       # the maximum gap is this fraction of a short gap,
    gap_length_share: 0.25 # and at most this fraction of the median duration
    length_share: 0.25   # the minimum duration is this fraction of a short duration,
    always_enough: 0.25  # and at most this many seconds

  survey:
    margin_octaves: 1.0  # frequency range that is analysed on each side of the targets' bands
    hard_negatives: 64   # number of background segments that are mined

  weak:                  # event localization for weak labels and point labels
    steps: 250           # training steps of the tagger that learns from weak labels
    event_seconds: 0.5   # approximate event duration; timed events and point labels refine it
    gap_seconds: 0.5     # longest pause within an event of a weak label
    floor_seconds: 60    # window of the noise floor estimate; must be much longer than an event
    sure: 0.9            # tagger score from which a sound is labelled as an event
    unsure: 0.3          # tagger score from which it is excluded from training instead
    edge_share: 0.2      # level of an onset or offset, as a fraction of the peak's height above the floor in decibels
