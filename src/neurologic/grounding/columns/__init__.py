"""What table grounders do with columns: sort, screen, combine and vary them."""
