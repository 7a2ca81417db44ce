"""What a word is, and how words are matched. Nothing here needs torch."""
