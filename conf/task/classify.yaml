# @package _global_
task: classify

classifier:
  test_fold: null       # a fold of the clip table to hold out for testing; all cross-validates over every fold
  inner_folds: 5        # cross-validation folds, split by group, whose out-of-fold scores train the experts
  posterior: per_frame  # per_frame: mean log likelihood with a learned temperature; paper: whole-clip likelihood
  jobs: -1              # joblib workers that fit the HMMs; -1 is one per core
  typical_share: 0.25   # fraction of the clips in the memory bank that classify --irregular uses

  hmm:
    features: [cepstra, onsets, covariance, modulation, loud_patches, wide_patches]  # segment summaries, or frames
    segment_frames: 100 # segment length, limited to a third of the median clip
    shrinkage: 0.3      # ridge penalty of the segment projection, as a fraction of each feature's variance
    kinds: [A, B]       # A is ergodic and B left-to-right; C may also skip one state, and D any number
    states: [1, 2, 3]
    mixtures: [1, 2]    # Gaussians per state
    most_systems: 1     # maximum topologies per feature, ranked by the classes that select them; null keeps all, 0 none
    iterations: 5       # maximum EM iterations
    tolerance: 0.02     # EM stops when an iteration gains fewer nats per frame than this
    variance_floor: 0.3 # as a fraction of each feature's variance over all classes
    relevance: 16       # MAP relevance factor in fine-tuning: the number of frames that each old Gaussian counts as

  kernel:
    summaries: [cepstra, quantiles, onsets, covariance, modulation, fine_patches, loud_patches, wide_patches]
    ridge: 0.02
    most_exemplars: 2000 # maximum training clips whose summaries the model stores
    joint: true         # add one system on the mean of the other systems' kernels

  mixture:
    gate: none          # none (MoE A), hard (MoE B) or soft (Jacobs et al.)
    groups: null        # the gate's classes, such as [[tv,speech],[kitchen,footsteps]]; null clusters the confusions in two
    hidden: 8           # hidden units per expert
    shared: true        # one network for all classes, as in the paper's equations; false: one per class, as in its figure
    direct: true        # add a weighted sum of log posteriors to each network's output
    steps: 75
    learning_rate: 0.05
    restraint: 1.0      # weight of the L2 penalty on the distance from the initial weights
