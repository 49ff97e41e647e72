"""From records to rows, intervals, comparisons and ranks."""
