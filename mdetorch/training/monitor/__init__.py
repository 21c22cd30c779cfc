"""Training and fine-tuning of monitors. Start reading at `train.train_monitor` and `finetune.finetune_monitor`."""
