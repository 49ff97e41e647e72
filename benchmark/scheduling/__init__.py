"""Runs many cells in other processes, on this machine or on Slurm."""
