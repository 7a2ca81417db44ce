"""What word grounders do with texts: mask words, weigh the evidence and show it."""
