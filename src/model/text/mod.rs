//! Slurm's spellings of times, sizes, host lists and the rest, read and written.
