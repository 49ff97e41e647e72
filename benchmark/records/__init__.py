"""What is stored: a record of each result, and the checkpoints. All else on the board is a view of these."""
