"""What the rows of `golden_replay.sampling.samplers.table` are made of, and how a live call is drawn from."""
