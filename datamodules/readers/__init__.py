"""From files and downloads to text, rows and dates."""
