"""Arm's Ethos-U NPUs, whose figures come from their compiler, Vela."""
