"""All that golden knows about single ops. It needs no torch, so the judge can ask it too."""
