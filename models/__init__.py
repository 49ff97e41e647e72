"""Architectures as LightningModules, with their shared output layers and optimizers."""
