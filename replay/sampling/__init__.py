"""What the rows of `golden_replay.samplers` are made of, and how a live call is drawn from."""
