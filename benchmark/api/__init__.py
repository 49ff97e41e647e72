"""The commands as functions. The command line calls these, and their keywords are its flags."""
