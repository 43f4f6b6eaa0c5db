"""What makes two failing rows the same row, and how a row may be shown."""
